"""Transforms in the older form of one ClassAd, such as [ Requirements = ...; set_X = 1; ]."""

from pyschedd.classad.ad_reader import read_ads
from pyschedd.classad.cells import cell_to_text
from pyschedd.settings.errors import MacroError
from pyschedd_storage.columns import Cell

# In the order in which they apply, whatever their order in the ad
_KEYWORDS = {"copy_": "COPY", "delete_": "DELETE", "set_": "SET", "eval_set_": "EVALSET"}


def convert_to_statements(text: str) -> list[str]:
    """Return the statements equivalent to the ClassAd `text`. Raises MacroError or ExpressionError."""
    ad, *others = read_ads(text, "new", "the ad")
    if others:
        raise MacroError("a transform is one ClassAd, and this has several")
    fields = sorted(ad.items(), key=lambda field: field[0].lower())
    statements = []
    for name, cell in fields:
        if name.lower() == "requirements":
            statements.append(f"REQUIREMENTS {cell_to_text(cell)}")
        elif name.lower() != "name" and not name.lower().startswith(tuple(_KEYWORDS)):
            raise MacroError(
                f"{name} is not Name or Requirements, and starts with none of {', '.join(_KEYWORDS)}"
            )
    for prefix, keyword in _KEYWORDS.items():
        selected = ((name[len(prefix) :], cell) for name, cell in fields if name.lower().startswith(prefix))
        statements += (
            f"{keyword} {name} {_format_argument(keyword, name, cell)}".rstrip() for name, cell in selected
        )
    return statements


def _format_argument(keyword: str, name: str, cell: Cell) -> str:
    if keyword != "COPY":
        return "" if keyword == "DELETE" else cell_to_text(cell)
    if not isinstance(cell, str):
        raise MacroError(f"copy_{name} needs the name of the copy, in quotes")
    return cell
