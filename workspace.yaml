load_from:
  - python_module:
      module_name: file_etl.definitions
      location_name: file_etl
