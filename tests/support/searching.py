"""A plain reference for `store.search`, and random text and phrases that are hard on a scan.

A *model* maps a kind and an id to two things that a test wrote: the messages, and all the rest.
"""

import json

WORDS = """
    order Order ORDER refund parcel Straße STRASSE ſtraße İstanbul ıslak ΟΔΟΣ οδός Σίσυφος
    \u212aelvin kelvin ﬁle FILE Привет ПРИВЕТ 注文 配送 مرحبا 😀 \U00010400\U00010428 café CAFÉ
    a/b say"so" C:\\users [x] {y} @ ` \ufffd
""".split()  # noqa: SIM905
FIELD_NAMES = [(name, False) for name in ("content", "role", "note_field", "messages")]


def random_text(rng, most=8):
    words = [rng.choice(WORDS) + str(rng.randrange(1000)) for _ in range(rng.randint(1, most))]
    return "".join(word + rng.choice("   \n\t") for word in words)


def as_json(rng, value):
    """Return JSON as some writer spells it. Each may escape what it need not."""
    text = json.dumps(value, ensure_ascii=rng.random() < 0.5)
    old, new = rng.choice([("", ""), ("/", "\\/"), ("o", "\\u006F"), ("\\\\", "\\u005c")])
    return text.replace(old, new)


def random_message(rng, has_json=True):
    """A scan passes most JSON with escapes, so only values without it show what a scan misses."""
    message = {"role": rng.choice(["user", "tool"]), "content": random_text(rng)}
    if (chance := rng.uniform(0 if has_json else 0.3, 1)) < 0.2:
        message["arguments"] = as_json(rng, {"q": random_text(rng)})
    elif chance < 0.3:
        message["arguments"] = as_json(rng, [as_json(rng, {"q": random_text(rng)})])
    elif chance < 0.4:
        message["note_field"] = [{random_text(rng, 1): [7, None, random_text(rng)]}]
    return message


def strings_in(value):
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return [string for item in value for string in strings_in(item)]
    if not isinstance(value, str):
        return []
    try:
        return [value, *strings_in(json.loads(value))]
    except ValueError:
        return [value]


def phrases_from(rng, values, count):
    """Return parts of strings, each with whether to ignore case."""
    strings, phrases = [string for string in strings_in(values) if string], []
    for string in rng.choices(strings, k=count):
        start = rng.randrange(len(string))
        part = string[start : start + rng.choice([1, 3, 6, 6, 10, 10, 20, 70])]
        respelled = rng.choice([str, str.upper, str.lower, str.casefold])(part)
        phrases.append((respelled, True) if rng.random() < 0.5 else (part, False))
    return phrases


def assert_search_equals_model(store, model, phrases, **options):
    """Return how many of the phrases were found."""
    texts = [
        ((kind, id, index), strings_in(value))
        for (kind, id), (messages, rest) in model.items()
        for index, value in [*enumerate(messages), (None, rest)]
    ]
    found_count = 0
    for phrase, ignore_case in phrases:
        fold = str.casefold if ignore_case else str
        wanted = fold(phrase)
        expected = {
            place: strings for place, strings in texts if wanted in fold("\0".join(strings))
        }
        matches = list(store.search(phrase, ignore_case=ignore_case, **options))
        found = {(match.kind, match.id, match.index): match.excerpt for match in matches}
        assert found.keys() == expected.keys() and len(found) == len(matches), (phrase, ignore_case)
        for place, excerpt in found.items():
            assert wanted in fold(excerpt) and len(excerpt) <= len(wanted) + 120
            assert any(excerpt in string for string in expected[place])
        found_count += bool(found)
    return found_count
