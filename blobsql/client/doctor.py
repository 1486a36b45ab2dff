"""`blobsql doctor`: checks of a database's set-up, each with the remedy for a fault."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Literal, NamedTuple

import psycopg

from blobsql.client.connection import ClientSession
from blobsql.client.database import connect
from blobsql.errors import Error
from blobsql.library import refresh, resources
from blobsql.model.recipe import Recipe
from blobsql.server import deploy, extension
from blobsql.store import catalog, following, health, inventory, schema
from blobsql.store.index import verification
from blobsql.text import first_few, first_few_images, quoted

_INIT = 'Run "blobsql init" as the owner of the schema blobsql.'
_SUPERUSER_INIT = 'Run "blobsql init" as a superuser.'
_REINDEX = 'Run "blobsql init --reindex" as the owner of the schema blobsql.'
_COMPACT = 'Run "blobsql compact" as a role that no policy restricts.'
_ADDRESS = "Check that the server runs, and the host, database, user and password that you gave."


class Finding(NamedTuple):
    """The result of one check. A "note" is a limitation that may be intended."""

    verdict: Literal["ok", "note", "fault"]
    text: str
    remedy: str | None = None


def examine(target: str | psycopg.Connection[Any] | None = None) -> Iterator[Finding]:
    """Yield the findings on the database that `connect(target)` opens.

    It stops early at a fault that the later checks depend on, such as a failed connection.
    """
    try:
        with connect(target) as database:
            # Each of these needs the one before.
            for check in (_check_server, _check_read_privileges, _check_format):
                yield (finding := check(database.session))
                if finding.verdict == "fault":
                    return
            for check in (
                _check_views,
                _check_functions,
                _check_write_privileges,
                _check_row_security,
            ):
                yield check(database.session)
            yield from _check_name_owners(database.session)
            yield from _check_following(database.session)
            yield from _check_index(database.session)
            yield from _check_versions(database.session)
            yield from _check_models(database.session)
    except Error as error:
        text = "\n".join(filter(None, [error.message, error.detail]))
        yield Finding("fault", text, error.hint or _ADDRESS)
    except psycopg.Error as error:
        yield Finding("fault", f"a check failed: {error}", _INIT)


def _check_server(session: ClientSession) -> Finding:
    info = session.connection.info
    server = f"PostgreSQL {info.server_version // 10000}"
    if info.server_version // 10000 < deploy.OLDEST_POSTGRESQL:
        return Finding(
            "fault", f"the server is {server}", f"Use {deploy.OLDEST_POSTGRESQL} or later."
        )
    text = f"connected to {quoted(info.dbname)} on {server}"
    if (encoding := info.parameter_status("server_encoding")) != "UTF8":
        text += f", whose encoding {encoding} can't be relied on for every file name"
        return Finding("note", text, "Use a database made with ENCODING 'UTF8'.")
    return Finding("ok", text)


def _check_read_privileges(session: ClientSession) -> Finding:
    role = _current_role(session)
    if lacking := health.lacking(session, health.READING):
        remedy = f'GRANT blobsql_reader TO {role}; if it has that already, run "blobsql init".'
        return Finding("fault", f"role {role} may not read {', '.join(lacking)}", remedy)
    return Finding("ok", f"role {role} lacks no privilege to search")


def _check_format(session: ClientSession) -> Finding:
    catalog.check_version(session)
    return Finding("ok", f"the schema has format {catalog.FORMAT}")


def _check_views(session: ClientSession) -> Finding:
    """Check that `init` was last run by a program with the same SQL as this one."""
    if not schema.is_current(session):
        return Finding("fault", "the views are those of another version of blobsql", _INIT)
    return Finding("ok", "the views are current")


def _check_functions(session: ClientSession) -> Finding:
    connection, script = session.connection, schema.extension_script()
    with session.transaction():
        obstacle = deploy.why_unsupported(connection)
    if not session.has_extension:
        text = "SQL lacks query() and the other PL/Python functions, so searches run in the client"
        if obstacle:
            remedy = 'For them, run "blobsql init" as a superuser, on a server with PL/Python.'
            return Finding("note", f"{text}: {obstacle}", remedy)
        return Finding("fault", f"{text}, though this server could have them", _SUPERUSER_INIT)
    try:
        session.execute("SELECT blobsql.call('', '{}', NULL)")  # imports it, and finds no such call
    except psycopg.DatabaseError as error:
        text = f"the server can't load blobsql's Python package: {error.diag.message_primary}"
        return Finding("fault", text, _SUPERUSER_INIT)
    with session.transaction():
        # Only a superuser can read which package the server has.
        is_current = extension.is_installed if obstacle else deploy.is_current
        if not is_current(connection, script):
            text = "the server's Python package or functions are those of another version"
            return Finding("fault", text, _SUPERUSER_INIT)
    return Finding("ok", "the server runs the PL/Python functions")


def _check_write_privileges(session: ClientSession) -> Finding:
    role = _current_role(session)
    if session.execute("SELECT true WHERE current_setting('transaction_read_only')::boolean"):
        return Finding("note", "this connection is read-only", "Ingest on the primary server.")
    lacking, grant = health.lacking(session, health.WRITING), f"GRANT blobsql_writer TO {role};"
    if len(lacking) == len(health.WRITING):
        return Finding("note", f"role {role} may not ingest", grant)
    if lacking:
        return Finding("fault", f"role {role} may not insert into {', '.join(lacking)}", grant)
    if not health.can_index(session):
        return Finding("fault", f"role {role} may add images, but not to the index", _INIT)
    return Finding("ok", f"role {role} may ingest")


def _check_row_security(session: ClientSession) -> Finding:
    found = health.row_security(session)
    if found["open"]:
        text = f"policies on images would not hide their rows in {', '.join(found['open'])}"
        alter = "ALTER TABLE blobsql.{} ENABLE ROW LEVEL SECURITY;"
        return Finding("fault", text, " ".join(map(alter.format, found["open"])))
    if not found["enabled"]:
        if found["policies"]:
            remedy = "ALTER TABLE blobsql.image ENABLE ROW LEVEL SECURITY;"
            return Finding("fault", "the policies on blobsql.image are not enforced", remedy)
        return Finding("ok", "no policy hides images")
    if found["forced"]:
        return Finding(
            "fault",
            "row-level security is forced on blobsql.image, but its owner reads the other tables",
            "ALTER TABLE blobsql.image NO FORCE ROW LEVEL SECURITY; and let applications connect "
            "as a role that doesn't own the tables.",
        )
    if not found["policies"]:
        text = "blobsql.image has row-level security and no policy, so other roles see no image"
        return Finding("fault", text, "CREATE POLICY ... ON blobsql.image USING (...);")
    if health.shares_images(session):
        return Finding("fault", "images with several sources are hidden from every tenant", _INIT)
    applies = "applies" if found["active"] else "does not apply"
    return Finding(
        "note", f"row-level security is on, and {applies} to role {_current_role(session)}"
    )


def _check_name_owners(session: ClientSession) -> Iterator[Finding]:
    if names := health.names_without_owner(session):
        listed = ", ".join(f":{name}" for name in names[:10]) + ", ..." * (len(names) > 10)
        yield Finding(
            "note",
            f"these names have no known owner, so tenants may not see them: {listed}",
            "Set their owner in the view blobsql.examples to the tenant's blobsql.tenant().",
        )


def _check_following(session: ClientSession) -> Iterator[Finding]:
    tables = following.status(session)
    if tables and not following.grants_are_enforced(session):
        text = "followed tables' grants and policies don't protect their collections"
        yield Finding("fault", text, "ALTER TABLE blobsql.image ENABLE ROW LEVEL SECURITY;")
    for table in tables:
        subject, waiting = f"collection {quoted(table['collection'])}", table["waiting"]
        if table["problem"]:
            text = f"{subject} no longer follows its table: {table['problem']}"
            yield Finding("fault", text, "Call blobsql.follow() again, or blobsql.unfollow().")
            continue
        if roles := table["exposed_to"]:
            text = f"{first_few(roles)} can see all of {subject}, but not of {table['source']}"
            yield Finding("fault", text, "Let them read the table, or drop the collection.")
        text = f"{subject} follows {table['source']}, with {waiting:,} waiting"
        text += f" for up to {table['oldest_wait']}" if waiting else ""
        if table["workers"]:
            yield Finding("ok", f"{text}, and a worker is running")
        else:
            verdict: Literal["fault", "note"] = "fault" if waiting else "note"
            yield Finding(verdict, f"{text}, and no worker is running", 'Start "blobsql worker".')
        if table["failed"]:
            text = f"{table['failed']:,} of the rows of {table['source']} failed"
            yield Finding("note", text, "SELECT * FROM blobsql.failed_rows;")


def _check_index(session: ClientSession) -> Iterator[Finding]:
    if health.row_security(session)["active"]:
        yield Finding("note", "a role under a policy can't check the index", "Ask its owner to.")
        return
    findings = []
    for row in inventory.collections(session):
        subject = f"the index of collection {quoted(row['name'])}"
        try:
            found = verification.verify(session, catalog.find(session, row["name"]))
        except Error as error:
            findings.append(Finding("fault", f"{subject}: {error.message}", error.hint))
            continue
        if found.absent:
            text = f"{subject} lacks {len(found.absent):,} of its images"
            findings.append(Finding("fault", text, _REINDEX))
        if found.damaged:
            findings.append(Finding("fault", f"{subject} is damaged", _REINDEX))
        if found.different:
            text = f"{subject} differs from the rows of {first_few_images(found.different)}"
            findings.append(Finding("fault", text, _REINDEX))
        if found.malformed:
            listed = first_few_images(found.malformed)
            text = f"{subject} leaves out {listed}, whose rows are malformed"
            findings.append(Finding("fault", text, "Remove them, and ingest them again."))
        if found.backlog:
            findings.append(Finding("note", f"{subject} could be quicker", _COMPACT))
    yield from findings or [Finding("ok", "the index holds every image")]


def _sound_recipes(session: ClientSession) -> Iterator[tuple[str, Recipe]]:
    """Yield each collection's name and recipe, unless it is malformed, as `_check_index` says."""
    for row in inventory.collections(session):
        with suppress(Error):
            catalog.find(session, row["name"])
            yield row["name"], catalog.full_recipe(session, row["name"])


def _check_versions(session: ClientSession) -> Iterator[Finding]:
    for name, recipe in _sound_recipes(session):
        if refresh.is_outdated(recipe):
            text = f"collection {quoted(name)} has an older version of {recipe.name}"
            yield Finding("note", text, 'It works, but "blobsql refresh" improves its results.')


def _check_models(session: ClientSession) -> Iterator[Finding]:
    """Check and run the models of each collection, if this machine has them. Fetch nothing."""
    from blobsql.vision import segmenters
    from blobsql.vision.models import checkpoint

    checked = set()
    for name, recipe in _sound_recipes(session):
        if not recipe.frozen or recipe.signature in checked:
            continue
        checked.add(recipe.signature)
        subject = f"the models of collection {quoted(name)}"
        if missing := checkpoint.missing(recipe.model):
            text = f"{subject} are not on this machine: {', '.join(missing)}"
            remedy = (
                f'Only pictures need them. "blobsql models --recipe {recipe.name}" fetches them.'
            )
            yield Finding("note", text, remedy)
            continue
        from blobsql.vision.segmentation import warm_up

        try:
            needs = segmenters.requirements(recipe)
            assert needs
            workers = 1 if needs.device == "gpu" else resources.worker_count(needs.memory)
            warm_up(recipe)
        except Error as error:
            yield Finding(
                "fault", f"{subject}: {error.message}\n{error.detail or ''}".strip(), error.hint
            )
        else:
            place = f" on the {needs.device.upper()}" if needs.device else ""
            yield Finding("ok", f"{subject} run{place}; ingest would start {workers} worker(s)")


def _current_role(session: ClientSession) -> str:
    name: str = session.execute("SELECT quote_ident(current_user) AS name")[0]["name"]
    return name
