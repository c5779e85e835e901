"""Shows the what-if questions above their answer, as text or on a page."""

from collections.abc import Iterator, Sequence
from xml.etree.ElementTree import Element

from rich.console import Console

from nodetide.cli.common.page.markup import tag
from nodetide.cli.common.terminal import print_line
from nodetide.cli.common.whatif.questions import Question
from nodetide.cli.common.wording import grouped, some
from nodetide.model.text import count_of

_MOST_CASES = 10


def print_questions(console: Console, questions: Sequence[Question]) -> None:
    if questions:
        print_line(console, "What if", style="bold")
        for question in questions:
            print_line(console, _summary(question), depth=1, style="yellow")
            for line in _cases(question):
                print_line(console, line, depth=2)
        console.print()


def questions_section(questions: Sequence[Question]) -> Element | None:
    items = [
        tag("li", _summary(each), tag("ul", *(tag("li", line) for line in _cases(each))))
        for each in questions
    ]
    return tag("section", tag("h2", "What if"), tag("ul", *items)) if items else None


def _summary(question: Question) -> str:
    later = sum(each.until_nodes_are_deleted for each in question.lost_pods)
    fates = {
        "cannot come back": len(question.lost_pods) - later,
        "must wait until its Nodes are deleted": later,
    }
    said = ", and ".join(f"{count_of(n, 'pod')} {fate}" for fate, n in fates.items() if n)
    return f"{question.text}: {said}" if said else question.text


def _cases(question: Question) -> Iterator[str]:
    cases = list(grouped(question.lost_pods, lambda each: each.why).values())
    for alike in cases[:_MOST_CASES]:
        yield f"{some([each.pod for each in alike])}: {alike[0].why}"
    if rest := sum(map(len, cases[_MOST_CASES:])):
        yield f"{count_of(rest, 'other pod')} (-o json lists them all)"
