-- As much of SQL Server's types, functions and catalog as file_etl and its tests use.
create schema dbo;
create schema sys;
set search_path = sys;

-- The usual collation of a database ignores case.
create collation database_default (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
create collation latin1_general_100_bin2 from "C";

-- The driver takes each smallint for a bit.
create domain ms_bit as smallint check (value in (0, 1));
create domain ms_smallint as integer;
create domain ms_datetime as timestamp(3);
create function broken_rule(ms_bit, ms_bit) returns ms_bit language plpgsql as
    $$ begin raise 'a bit cannot be aggregated (8117)' using errcode = 'RULES'; end $$;
create aggregate max(ms_bit) (sfunc = broken_rule, stype = ms_bit);
create aggregate min(ms_bit) (sfunc = broken_rule, stype = ms_bit);
create aggregate sum(ms_bit) (sfunc = broken_rule, stype = ms_bit);

create function in_code_page(text) returns text immutable return regexp_replace($1 collate "C", '[^\x01-\xff]', '?', 'g');
create function keeps_letters(text) returns boolean language plpgsql as $$ begin
    if $1 collate "C" ~ '[^\x01-\xff]' then raise 'a varchar would silently store ?' using errcode = 'RULES'; end if;
    return true;
end $$;
create function joined(text, text) returns text immutable return $1 || $2;
create operator + (leftarg = text, rightarg = text, function = joined);
create function datalength(text) returns integer immutable return 2 * length($1);
create function hashed(text) returns bytea immutable return sha256(convert_to($1, 'utf8'));
create function current_transaction_id() returns bigint return txid_current();
create function original_login() returns text return 'me';
create function schema_name() returns text return 'dbo';
create function db_name() returns text return current_database();
create function db_id() returns integer return 1;
create function quotename(text) returns text return '[' || $1 || ']';
create function has_perms_by_name(text, text, text, text = null, text = null) returns integer
    return 1;

-- It is not immutable, but so it is called only once for a statement.
create function object_id(name text, kind text = null) returns oid immutable begin atomic
    select c.oid from pg_class c join pg_namespace n on n.oid = c.relnamespace
    where c.oid > 16383 and lower(replace(name, ']]', ']')) in (
        lower(format('[%s].[%s]', n.nspname, c.relname)), case when n.nspname = 'dbo' then lower(format('[%s]', c.relname)) end
    ) and c.relkind = case kind when 'U' then 'r' when 'V' then 'v' else c.relkind end;
end;
create function object_name(oid) returns text return (select relname from pg_class where oid = $1);
create function object_schema_name(oid) returns text return (select relnamespace::regnamespace::text from pg_class where oid = $1);
create function col_name(oid, integer) returns text return (select attname from pg_attribute where attrelid = $1 and attnum = $2);

create view objects as select 1 as object_id;
create view databases as select 1 as database_id, 1 as snapshot_isolation_state;
create view columns as
    select attrelid as object_id, attname::text as name, coalesce(nullif(atttypmod, -1), 7) as scale, 0 as is_masked, 0 as generated_always_type
    from pg_attribute where attnum > 0 and not attisdropped;
create view indexes as select indrelid as object_id, 0 as ignore_dup_key from pg_index;
create view triggers as select tgrelid as parent_id from pg_trigger where not tgisinternal;
create view check_constraints as
    select conrelid as parent_object_id, 0 as is_disabled, 
        regexp_replace(pg_get_expr(conbin, conrelid), '::[a-z_]+( varying)?', '', 'g') as definition
    from pg_constraint where contype = 'c';
create view default_constraints as select adrelid as parent_object_id, '' as definition from pg_attrdef;
create view computed_columns as select attrelid as object_id, '' as definition from pg_attribute where attgenerated <> '';
create view foreign_keys as
    select oid as object_id, conrelid as parent_object_id, confrelid as referenced_object_id,
        case confdeltype when 'c' then 'CASCADE' when 'n' then 'SET_NULL' when 'd' then 'SET_DEFAULT' else 'NO_ACTION' end
        as delete_referential_action_desc
    from pg_constraint where contype = 'f';
create view foreign_key_columns as
    select oid as constraint_object_id, conrelid as parent_object_id, own::integer as parent_column_id,
        confrelid as referenced_object_id, theirs::integer as referenced_column_id
    from pg_constraint, unnest(conkey, confkey) as pair (own, theirs) where contype = 'f';
