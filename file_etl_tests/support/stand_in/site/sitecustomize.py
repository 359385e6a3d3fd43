"""Gives a child process the stand-in for SQL Server."""

from file_etl_tests.support.stand_in import install

installed = install()
