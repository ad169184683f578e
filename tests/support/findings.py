def gist(report, *fields):
    """The findings that matter here, as a set of tuples."""
    fields = fields or ("rule", "path")
    return {tuple(getattr(each, field) for field in fields) for each in report.findings if not each.elsewhere}


def only(report):
    """The one finding of a report."""
    found = [each for each in report.findings if not each.elsewhere]
    assert len(found) == 1, str(report)
    return found[0]
