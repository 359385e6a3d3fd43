# The tests on the systems that .ci/run cannot have: Windows, SQL Server and MySQL.
name: tests

on:
  push:
  pull_request:

permissions:
  contents: read

env:
  DAGSTER_DISABLE_TELEMETRY: "1"

jobs:
  windows:
    runs-on: windows-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: python -m pip install ".[test]"
      - run: python -m pytest
      - run: python -m pytest -m slow -k "not (postgres or mariadb or tsql)" file_etl_tests/engine/test_kills.py file_etl_tests/defs/test_up.py

  sql-server:
    runs-on: ubuntu-22.04
    services:
      server:
        image: mcr.microsoft.com/mssql/server:2022-latest
        env:
          ACCEPT_EULA: Y
          MSSQL_SA_PASSWORD: Only-for-this-job-1
        ports: ["1433:1433"]
        options: >-
          --health-cmd "/opt/mssql-tools18/bin/sqlcmd -C -U sa -P Only-for-this-job-1 -Q 'select 1'"
          --health-interval 5s --health-retries 30
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0  # the tests of migrations run earlier releases
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: sudo apt-get update && sudo ACCEPT_EULA=Y apt-get install -y msodbcsql18
      - run: python -m pip install ".[test,mssql]"
      - run: python -m file_etl_tests.sql_server "mssql://sa:Only-for-this-job-1@127.0.0.1/master?driver=ODBC+Driver+18+for+SQL+Server&TrustServerCertificate=yes"

  mysql:
    runs-on: ubuntu-latest
    services:
      server:
        image: mysql:8.4
        env:
          MYSQL_ALLOW_EMPTY_PASSWORD: "yes"
        ports: ["3306:3306"]
        options: --health-cmd "mysqladmin ping -h 127.0.0.1" --health-interval 5s --health-retries 30
    env:
      FILE_ETL_TEST_MARIADB: mysql+pymysql://root@127.0.0.1/mysql
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: python -m pip install ".[test]"
      - run: python -m pytest -m slow -k mariadb
