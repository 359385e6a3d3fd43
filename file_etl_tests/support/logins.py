"""A login that may only read and write rows, and make temporary tables."""

import contextlib
import uuid

import sqlalchemy as sa


@contextlib.contextmanager
def limited_login(project, *schemas):
    """Configs that are written within it use that login. The project's own `sql` stays the owner's."""
    name, url = f"limited_{uuid.uuid4().hex[:8]}", sa.make_url(project.url)
    if project.dialect == "postgresql":
        listed = ", ".join(["public", *schemas])
        grants = [
            f"create role {name} login password 'secret-word'",
            f"grant usage on schema {listed} to {name}",
            f"grant select, insert, update, delete on all tables in schema {listed} to {name}",
            f"alter default privileges grant select, insert, update, delete on tables to {name}",
        ]
        if project.sql("select 1 from information_schema.columns where column_default like 'nextval%'"):
            grants.append(f"grant usage on all sequences in schema public to {name}")  # format 1 has serial columns
        drop = f"drop owned by {name}; drop role {name}"
    else:
        user, rights = f"{name}@'{url.host}'", "select, insert, update, delete, create temporary tables"
        grants = [f"create user {user} identified by 'secret-word'"]
        grants += [f"grant {rights} on {schema}.* to {user}" for schema in (url.database, *schemas)]
        drop = f"drop user {user}"
    for grant in grants:
        project.sql(grant)
    project.login = url.set(username=name, password="secret-word").render_as_string(hide_password=False)
    try:
        yield name
    finally:
        project.login = None
        project.sql(drop)
