"""Pure decisions: plain data in and out, with no clock, cloud or database."""
