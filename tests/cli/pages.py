"""Parses the pages of `-o html`."""

from html.parser import HTMLParser

MARKUP = "\"'></title></script><img src=x onerror=alert(1)>&amp;"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.elements, self.texts = [], []
        self.feed(html)
        self.text = " ".join(" ".join(self.texts).split())

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.texts.append(data)

    def of_class(self, name):
        return [attrs for tag, attrs in self.elements if tag == "a" and attrs["class"] == name]
