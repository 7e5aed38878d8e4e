"""Variations are aimed at what a candidate has changed."""

from ratchet.behaviour.aim import aim_at

OLD = b"""\
MARK = "#"
class Lexer:
    def scan(self, text):
        return text.split(",")
    def skip(self, text):
        return text.strip("_")
"""
OTHER = b"def other(): return 'far', 99\n"


def test_the_changed_functions_and_their_constants_are_found():
    new = b"# moved down\n" + OLD.replace(b'split(",")', b'split(";", 17)')
    aim = aim_at([new, OTHER], [OLD, OTHER])
    assert (aim.functions, set(aim.strings), set(aim.numbers)) == ({"scan"}, {",", ";"}, {17})
    assert sorted(aim.words) == ["#", ";", "_", "far"]


def test_code_that_cannot_be_parsed_or_has_no_parent_still_gives_its_words():
    assert aim_at([b"cdef int f(): return 'x'"], [OTHER]).words == ["x"]
    assert not aim_at([OLD], []).functions
