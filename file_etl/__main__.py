from file_etl.cli.main import main

if __name__ == "__main__":
    main()
