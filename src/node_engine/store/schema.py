"""The store's format. Its version is the number of migrations that have been applied."""

from node_engine.core.errors import StoreError
from node_engine.store.database import Cursor, Database

# Once released, a migration never changes. A new format is a new entry.
MIGRATIONS = [
    [
        # `info` is the whole RunInfo as JSON. The other columns repeat what is searched for.
        """CREATE TABLE runs (
            id TEXT PRIMARY KEY, status TEXT NOT NULL, flow TEXT NOT NULL, session TEXT NOT NULL,
            updated {real} NOT NULL, owner TEXT NOT NULL, key TEXT, info {bytes} NOT NULL
        ) {clustered}""",
        "CREATE INDEX runs_running ON runs (owner) WHERE status = 'running'",
        "CREATE UNIQUE INDEX runs_key ON runs (key) WHERE key IS NOT NULL",
        # One row is one commit: a JSON list of events, of which the first has the id `first`.
        """CREATE TABLE events (
            run TEXT NOT NULL, first BIGINT NOT NULL, packed SMALLINT NOT NULL, data {bytes} NOT NULL,
            secrets {bytes}, PRIMARY KEY (run, first)
        ) {clustered}""",
        # Long values, each stored once for its session.
        """CREATE TABLE blobs (
            session TEXT NOT NULL, hash TEXT NOT NULL, data {bytes} NOT NULL, PRIMARY KEY (session, hash)
        )""",
        """CREATE TABLE session_items (
            id {serial}, session TEXT NOT NULL, key TEXT NOT NULL, whole SMALLINT NOT NULL, data {bytes} NOT NULL
        )""",
        "CREATE INDEX session_items_key ON session_items (session, key, id)",
        # `info` is the whole BatchInfo. Labels are apart from it, so they can be changed while the batch runs.
        """CREATE TABLE batches (
            id {serial}, name TEXT NOT NULL UNIQUE, archived SMALLINT NOT NULL, owner TEXT NOT NULL,
            labels {bytes} NOT NULL, info {bytes} NOT NULL, definition {bytes} NOT NULL
        )""",
        """CREATE TABLE batch_lines (
            batch BIGINT NOT NULL, line BIGINT NOT NULL, inputs {bytes} NOT NULL, outputs {bytes}, error {bytes},
            seconds {real} NOT NULL, tokens BIGINT NOT NULL, fingerprint BIGINT NOT NULL, PRIMARY KEY (batch, line)
        ) {clustered}""",
        # What is seldom read is apart from the lines, so that sorting and searching need not pass over it.
        """CREATE TABLE batch_traces (
            batch BIGINT NOT NULL, line BIGINT NOT NULL, kept {bytes}, trace {bytes} NOT NULL, PRIMARY KEY (batch, line)
        )""",
    ],
]


def migrate(database: Database) -> None:
    def upgrade(cursor: Cursor) -> None:
        database.hold(cursor, ["format"])
        cursor.execute("CREATE TABLE IF NOT EXISTS format (version INTEGER NOT NULL)")
        version = cursor.execute("SELECT COALESCE(MAX(version), 0) FROM format").fetchone()[0]
        _refuse_newer(version)
        for number, statements in enumerate(MIGRATIONS[version:], version + 1):
            for statement in statements:
                cursor.execute(statement.format_map(database.types))
            cursor.execute("INSERT INTO format VALUES (?)", (number,))

    try:  # most of the time there is nothing to do, and then no lock is taken
        version = database.query("SELECT COALESCE(MAX(version), 0) FROM format")[0][0]
    except StoreError:
        version = 0
    _refuse_newer(version)
    if version < len(MIGRATIONS):
        database.write(upgrade)


def _refuse_newer(version: int) -> None:
    if version > len(MIGRATIONS):
        raise StoreError(
            f"This store has format {version}, and this Node Engine reads up to {len(MIGRATIONS)}. "
            "Upgrade Node Engine, or choose another store. Nothing was changed."
        )
