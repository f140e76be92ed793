"""A spot job's one brain, for the simulator and the live controller alike.

Hard rules keep the time and the money for finishing on-demand. Within them, the outlook picks
the market with the least expected cost.
"""

from __future__ import annotations

from airflow_cloudsched.core.durations import show_duration
from airflow_cloudsched.core.money import Money
from airflow_cloudsched.core.offers import Offer
from airflow_cloudsched.core.spot_course import EPSILON_S, Course
from airflow_cloudsched.core.spot_outlook import Outlook
from airflow_cloudsched.core.spot_probing import Probe, Probes, sightings_of
from airflow_cloudsched.core.spot_state import Current, GiveUp, Move, SpotJob, SpotState, Stay
from airflow_cloudsched.core.spot_table import Choice

_LONGEST_STAY_S = 3600.0


def refusal(job: SpotJob, state: SpotState) -> GiveUp | None:
    """Why the job should not start at all, if there is a reason."""
    course = Course(job, state)
    if not course.offers:
        return None
    ways = course.spot or course.on_demand
    if job.deadline is not None:
        sure = course.on_demand or course.spot
        in_time = list(filter(course.in_time, sure))
        if not in_time:
            return GiveUp("time", min(map(course.finish_s, sure)), min(map(course.cost, sure)))
        ways = in_time if course.timed else ways
    needed = min(map(course.cost, ways))
    if needed > state.money_left:
        return GiveUp("money", min(map(course.finish_s, course.offers)), needed)
    return None


def on_demand_reserve(job: SpotJob, state: SpotState) -> Money:
    """What finishing on-demand from the saved work costs: in time, or else soonest."""
    course = Course(job, state)
    if job.deadline is None or not course.timed or not course.on_demand:
        return 0
    soonest = min(course.on_demand, key=lambda offer: (course.finish_s(offer), course.cost(offer)))
    return course.cost(course.fallback() or soonest)


def next_move(job: SpotJob, state: SpotState) -> Stay | Move | GiveUp:
    course, current = Course(job, state), state.current
    if not course.offers:
        return Stay("no type of VM can be launched now", state.now + max(job.reaction_s, 1.0))
    if job.deadline is None or not course.timed:
        return _on_spot_alone(course)
    fallback = course.fallback()
    if fallback is None or not course.affordable(fallback):
        return _hurry(course) if current is None else _hurry_from(course, current)
    if current is None:
        return _from_nothing(course, fallback)
    if current.offer.spot:
        return _from_spot(course, current, fallback)
    return _from_on_demand(course, current, fallback)


def _from_nothing(course: Course, fallback: Offer) -> Stay | Move:
    now, slack_s = course.state.now, course.slack_s(fallback)
    offers = [offer for offer in course.spot if course.worth_trying(offer, fallback)]
    probes = Probes(course, offers, slack_s)
    probe = probes.best
    if not offers or (not probe and slack_s <= EPSILON_S):
        return Move(fallback, _why_not_spot(course, fallback))
    outlook = _outlook(course, offers, fallback)
    if probe:
        untried = not probe.seen and probe.refused_at is None
        if untried or not outlook or outlook.with_capacity(probe.age_s) is Choice.SPOT:
            return Move(probe.offer, f"spot is cheaper, with {show_duration(slack_s)} of slack")
    wake_at = min(probes.next_at, now + slack_s)
    seen = probe if probe and probe.seen else None
    if outlook:
        choice = outlook.with_capacity(seen.age_s) if seen else outlook.in_outage()
        if choice is Choice.ON_DEMAND or slack_s <= EPSILON_S:
            reason = f"the {show_duration(slack_s)} of slack is worth more in later outages"
            return Move(fallback, reason)
        wake_at = min(wake_at, outlook.look_again_at())
    why = "spot capacity is too new to trust" if seen else "no spot capacity"
    return Stay(f"{why}; {show_duration(slack_s)} of slack left", wake_at)


def _why_not_spot(course: Course, fallback: Offer) -> str:
    if not course.spot:
        return "there is no spot offer"
    cheaper = [offer for offer in course.spot if course.cost(offer) < course.cost(fallback)]
    if not cheaper:
        return "spot is no cheaper"
    if any(course.worth_trying(offer, fallback, money=False) for offer in cheaper) and (
        course.slack_s(fallback) > EPSILON_S
    ):
        return "the money left just covers finishing on-demand"
    return "too little slack is left to risk spot"


def _from_spot(course: Course, current: Current, fallback: Offer) -> Stay | Move:
    state, offer = course.state, current.offer
    slack_s = course.slack_s(fallback)
    keeps_pace = (
        course.job.at_risk_s == 0
        and current.works_from <= state.now
        and course.runtime_s(offer) <= course.runtime_s(fallback)
    )
    if slack_s < (-EPSILON_S if keeps_pace else EPSILON_S):
        return Move(fallback, "a revocation from now on would miss the deadline")
    spare = state.money_left - course.cost(fallback) - course.spot_margin(offer)
    if spare < 0:
        return Move(fallback, "the money left just covers finishing on-demand")
    stay_s = _LONGEST_STAY_S
    if not keeps_pace:
        stay_s = min(stay_s, slack_s, offer.seconds_for(spare) if offer.per_hour else stay_s)
    return Stay("the job is on spot", state.now + max(stay_s, EPSILON_S))


def _from_on_demand(course: Course, current: Current, fallback: Offer) -> Stay | Move:
    now, slack_s = course.state.now, course.slack_s(fallback)
    if course.staying_s(current) > course.time_left_s + EPSILON_S:
        return _hurry_from(course, current)
    staying = current.offer.price(course.staying_s(current))
    offers = [
        offer
        for offer in course.spot
        if course.cost(offer) < staying and course.worth_trying(offer, fallback)
    ]
    if not offers or course.job.at_risk_s is None:
        return Stay("going back to spot would not pay", now + _LONGEST_STAY_S)
    probes = Probes(course, offers, slack_s)
    probe = probes.best
    if not probe:
        return Stay("no spot capacity", probes.next_at)
    outlook = _outlook(course, offers, fallback)
    if not outlook or outlook.leaves_on_demand(probe.age_s, working=current.works_from <= now):
        return Move(probe.offer, f"back to spot, with {show_duration(slack_s)} of slack")
    return Stay("spot is not yet worth a changeover", min(probes.next_at, outlook.look_again_at()))


def _outlook(course: Course, offers: list[Offer], fallback: Offer) -> Outlook | None:
    """None where spot is best whenever it is safe: changes are free, or no work is ever saved."""
    job, cheapest = course.job, min(offers, key=course.rate)
    lost_s = ((job.at_risk_s or 0.0) + job.reaction_s) / 2
    if job.at_risk_s is None or job.changeover_s + lost_s < EPSILON_S:
        return None
    return Outlook(
        [sightings_of(offer, course.state) for offer in offers],
        course.state.now,
        work_s=course.work_s(fallback),
        slack_s=course.slack_s(fallback) - lost_s,
        changeover_s=job.changeover_s + lost_s,
        price_ratio=course.rate(fallback) / max(course.rate(cheapest), course.rate(fallback) / 100),
    )


def _on_spot_alone(course: Course) -> Stay | Move | GiveUp:
    """With no deadline, or no runtime to plan for one."""
    state, current = course.state, course.state.current
    if current is None:
        return _cheapest(course, course.spot or course.on_demand)
    if not current.offer.spot and course.timed and course.job.at_risk_s is not None:
        staying = min(state.money_left, current.offer.price(course.staying_s(current)))
        probes = Probes(course, [offer for offer in course.spot if course.cost(offer) < staying])
        if probes.best:
            return Move(probes.best.offer, "back to spot, which is cheaper")
        return Stay("no cheaper spot capacity", probes.next_at)
    return Stay("the job has a VM", state.now + _LONGEST_STAY_S)


def _cheapest(course: Course, offers: list[Offer]) -> Stay | Move | GiveUp:
    """An offer that the money can finish on, or else one that it can make progress on."""
    money = course.state.money_left
    usable = list(filter(course.affordable, offers))
    if not usable:
        useful = [offer for offer in offers if course.least_useful(offer) <= money]
        usable = [offer for offer in useful if offer.spot] or useful
    if not usable:
        needed = min(map(course.least_useful, offers))
        return GiveUp("money", min(map(course.finish_s, course.offers)), needed)
    if not usable[0].spot:
        return Move(min(usable, key=course.cost), "it is the cheapest offer that can be used")
    probes = Probes(course, usable)
    if probes.best:
        return Move(probes.best.offer, _why_this_spot(probes.best))
    return Stay("no spot capacity", probes.next_at)


def _why_this_spot(probe: Probe) -> str:
    if probe.refused_at is None:
        return "it is the cheapest spot offer that has not just refused"
    return "spot capacity is back"


def _hurry(course: Course) -> Stay | Move | GiveUp:
    """No on-demand offer is both in time and affordable, and there is no VM."""
    offers = list(filter(course.affordable, course.offers))
    if not offers:
        return _cheapest(course, course.offers)
    offer = _soonest(course, offers)
    if offer is None:
        why = "is too dear for the money left" if course.on_demand else "is not to be had"
        return Stay(f"no spot capacity, and on-demand {why}", Probes(course, offers).next_at)
    if course.in_time(offer):
        return Move(offer, "only spot can finish in time within the money")
    return Move(offer, "the deadline cannot be met; this is the fastest that the money allows")


def _hurry_from(course: Course, current: Current) -> Stay | Move:
    """Leave the current VM only for one that finishes clearly sooner, or in time."""
    job, state, staying_s = course.job, course.state, course.staying_s(current)
    if staying_s > course.time_left_s + EPSILON_S:
        offers = [
            offer
            for offer in filter(course.affordable, course.offers)
            if course.runtime_s(offer) < course.runtime_s(current.offer)
            and (course.in_time(offer) or course.finish_s(offer) + job.changeover_s < staying_s)
        ]
        if offer := _soonest(course, offers):
            gain = show_duration(staying_s - course.finish_s(offer))
            return Move(offer, f"the job is late, and this type finishes {gain} sooner")
    stay_s = max(job.changeover_s, job.reaction_s, 1.0)
    return Stay("no other VM would finish sooner", state.now + stay_s)


def _soonest(course: Course, offers: list[Offer]) -> Offer | None:
    """Of those that may be tried now. All that are in time tie, and on-demand wins a tie."""

    def end_s(offer: Offer) -> float:
        return max(course.finish_s(offer), course.time_left_s)

    for soonest_s in sorted(set(map(end_s, offers))):
        tied = [offer for offer in offers if end_s(offer) == soonest_s]
        if sure := [offer for offer in tied if not offer.spot]:
            return min(sure, key=course.cost)
        if probe := Probes(course, tied).best:
            return probe.offer
    return None
