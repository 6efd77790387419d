"""What a database offers, found by looking. Hermes' own version number does not say."""

from typing import NamedTuple

from hermes_tui.errors import StoreError
from hermes_tui.readers.database import Database
from hermes_tui.text.i18n import _

OWN_VERSION_TABLE = "hermes_tui_version"
KEPT_VERSION_TABLE = "kept_version"
_INSPECTED = ("sessions", "messages", "session_model_usage")
_REQUIRED = {"sessions": {"id"}, "messages": {"id", "session_id", "role", "content"}}


class Schema(NamedTuple):
    objects: frozenset[str]
    """The names of tables, indexes and triggers."""
    columns: dict[str, frozenset[str]]
    mandatory: dict[str, frozenset[str]]
    """Columns that are NOT NULL and have no default."""

    def has(self, table: str, column: str) -> bool:
        return column in self.columns[table]

    def column(self, table: str, name: str, otherwise: str = "NULL") -> str:
        """Give a column's name, or `otherwise` if the table lacks it."""
        return name if self.has(table, name) else otherwise

    def select(self, table: str, names: str) -> str:
        return ", ".join(self.column(table, name) for name in names.split())

    def every_column(self, table: str, first: str = "id") -> tuple[list[str], str]:
        """Give the names of all columns, and their spelling for a SELECT."""
        names = [first, *sorted(self.columns[table] - {first})]
        return names, ", ".join('"' + name.replace('"', '""') + '"' for name in names)

    @property
    def is_own(self) -> bool:
        return OWN_VERSION_TABLE in self.objects

    @property
    def is_kept(self) -> bool:
        return KEPT_VERSION_TABLE in self.objects

    @property
    def live(self) -> str:
        """The condition for rows that the model sees. NULL counts as live."""
        return "active IS NOT 0" if self.has("messages", "active") else "1"


def detect(database: Database) -> Schema:
    if database.stamp().size == 0 and database.stamp().wal_size == 0:
        raise StoreError(_("{path} is empty, not a Hermes database.").format(path=database.path))
    objects = frozenset(str(name) for (name,) in database.query("SELECT name FROM sqlite_master"))
    described = {table: database.query(f"PRAGMA table_info({table})") for table in _INSPECTED}
    columns = {table: frozenset(row[1] for row in rows) for table, rows in described.items()}
    if any(not needed <= columns[table] for table, needed in _REQUIRED.items()):
        message = _("{path} is an SQLite file, but not a Hermes database: it lacks Hermes' sessions and messages.")
        raise StoreError(message.format(path=database.path))
    mandatory = {
        table: frozenset(
            name for _at, name, _type, required, default, key in rows if required and default is None and not key
        )
        for table, rows in described.items()
    }
    return Schema(objects, columns, mandatory)
