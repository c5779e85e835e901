from tools import docs


def test_the_generated_parts_of_the_manual_are_current():
    pages = {path.name: path.read_text("utf-8") for path in docs.pages()}

    assert [name for name, page in pages.items() if docs.filled(page) != page] == [], "make docs"
    for part in docs.PARTS:
        assert sum(page.count(f"<!-- generated: {part} -->") for page in pages.values()) == 1, part
