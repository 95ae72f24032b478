"""Judging a record, such as that of a script's updates or of a file, by a `record_rule`."""

from rlspec_properties.core.results import Failure, Result
from rlspec_properties.core.rule import Rule
from rlspec_properties.core.verdicts import Unsupported, Violation


def judge(subject: str, rule: Rule, record: object) -> Result:
    try:
        judged = rule.check(record)
    except Unsupported as reason:
        return Result(subject, rule.id, rule.level, remark=str(reason))
    except Violation as violation:
        failures = tuple(Failure(each.kind, str(each)) for each in violation.all())
        return Result(subject, rule.id, rule.level, len(failures), failures=failures)
    return Result(subject, rule.id, rule.level, judged, remark="there was nothing to judge")
