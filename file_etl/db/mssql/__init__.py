"""SQL Server, written from Microsoft's and pyodbc's documentation. It has not been run against a real server."""
