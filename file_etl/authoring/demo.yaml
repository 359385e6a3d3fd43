# Six jobs that people run in SSIS. Drop more files into the folders under drop/ and watch them load.
database: sqlite:///warehouse.db

defaults:
  settle: 2s                            # 10s unless set

feeds:
  snacks:                               # 1. load with the file name on each row, archive, back out
    files: drop/snacks/*.txt
    read: {header: false}
    columns: {fruit_name: text}
    stamp: {file_name: name, load_date: loaded_at}

  finance:                              # 2. of several dated zips, load only the latest
    files: "drop/finance/FinanceDataExport_{date:%Y%m%d}.zip"
    keep_latest: true
    tables:
      accounts:
        member: accounts.csv
        columns: {account: text, name: text}
      entries:
        member: ledger*.csv
        columns: {account: text, booked: date, amount: decimal(12,2)}

  outbound:                             # 3. move to a dated archive, then copy under a dated name
    files: drop/test/testfile*.txt
    archive: "archive/{now:%Y}/{now:%m%d%y}/{name}"
    stage: "outbound/{stem}_{now:%m%d%y}{ext}"
    table: false

  processed:                            # 4. copy and rename, leaving the source in place
    files: drop/flat/*.*
    take: copy
    stage: "processed/Processed{name}"
    overwrite: true
    table: false

  stores:                               # 6. a fact table that looks its keys up
    files: drop/stores/*.csv
    mode: merge
    key: code
    columns: {code: text, id: integer}

  sales:
    files: drop/sales/*.csv
    columns:
      store: {load: false}
      quantity: integer
      price: decimal(8,2)
      store_id: {lookup: stores.id, match: {code: store}}
      total: {type: decimal(12,2), sql: quantity * price}
    where: quantity > 0

sweep:                                  # 5. delete old files by the rules in the table file_sweeper
  roots: [reports]
  age_by: modified                      # the sample reports are back-dated
  schedule: "*/2 * * * *"               # daily unless set
