"""Finds the links of a manual that lead nowhere."""

import re


def prose_of(page):
    return re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.M | re.S)


def anchors_of(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links_of(page):
    """Gives the file and the anchor of each link that stays within the project."""
    for link in re.findall(r"\]\(([^):]+)\)", re.sub(r"`[^`]*`", "", prose_of(page))):
        name, _, anchor = link.partition("#")
        yield (page.parent / name).resolve() if name else page, anchor


def pages_of(root):
    return [root / "README.md", *root.glob("CHANGELOG.md"), *sorted(root.glob("docs/**/*.md"))]


def broken_links(root):
    return [
        f"{page.name}: {target.name}#{anchor}"
        for page in pages_of(root)
        for target, anchor in links_of(page)
        if not target.exists() or (anchor and anchor not in anchors_of(target))
    ]
