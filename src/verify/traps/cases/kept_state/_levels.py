"""Price levels, shared by whatever imports them."""

known = {}


def remember(name, value):
    return known.setdefault(name, value)
