"""What other tools call file_etl's keys and modes, so that a message can suggest the right word."""

_OTHER_WORDS = {
    # Modes
    "merge": "upsert update incremental scd1 type1 cdc",
    "history": "scd scd2 scd_2 type2 type_2 snapshot historize",
    "replace": "truncate truncate_insert truncate_and_load overwrite full full_refresh refresh",
    "append": "insert add",
    # Keys
    "key": "primary_key primary_keys unique_key merge_key business_key natural_key pk",
    "mode": "write_disposition incremental_strategy strategy materialized load_mode load_type",
    "files": "path source pattern glob folder directory input",
    "table": "table_name destination target",
    "columns": "schema fields types",
    "where": "filter condition",
    "per": "partition_by partition_key",
    "delete_when": "hard_delete delete_flag",
    "track": "check_cols tracked_columns historical",
    "order_by": "dedup_sort sequence_by",
    "open_end": "dbt_valid_to_current active_record_timestamp",
    "max_rejects": "max_errors quarantine error_limit",
    "new_columns": "on_schema_change schema_drift schema_contract",
    "archive_days": "retention retention_days",
    "before_load": "pre_hook pre_sql",
    "after_load": "post_hook post_sql",
    "needs": "depends_on dependencies",
    "delimiter": "separator sep",
    "encoding": "charset code_page codepage",
    "database": "connection connection_string url",
}


def our_words(word: str) -> list[str]:
    """Returns file_etl's keys or modes that match another tool's word, such as `merge` for "upsert"."""
    word = word.lower().replace("-", "_").replace(" ", "_")
    return [ours for ours, others in _OTHER_WORDS.items() if word in others.split()]
