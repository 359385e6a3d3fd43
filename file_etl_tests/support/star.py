"""A dimension, products, and a fact table, sales, with no foreign key between them."""

from file_etl.commands.reload import reload_stale
from file_etl.engine.context import open_for_writing

HISTORY = {"mode": "history", "key": "sku"}
MERGE = {"mode": "merge", "key": "sku"}
UNKNOWN = {"name": "unknown"}


class Star:
    """The feed that is meant, where none is named, is products."""

    def __init__(self, project, more="", period="date"):
        self.project = project
        project.name = "products"
        columns = f"sku varchar(9), name varchar(20), price integer, valid_from {period}, valid_to {period}{more}"
        project.sql(f"create table products (id {project.identity_column}, {columns})")

    def configure(self, products=HISTORY, sales=(), columns=(), **lookup):
        lookup = {"lookup": "products.id", "match": {"sku": "sku"}, **lookup}
        columns = {"sku": "text", "sold_on": "date", "product_id": lookup, **dict(columns)}
        self.project.configure(
            feeds={
                "products": {"files": "drop/p{date:%Y%m%d}*.csv", **products},
                "sales": {"files": "drop/s*.csv", "columns": columns, "allow_same_content": True, **dict(sales)},
            }
        )

    @staticmethod
    def file(day, suffix=""):
        return f"p202401{day:02}{suffix}.csv"

    def products(self, day, *rows, suffix=""):
        """Loads the rows, each written as sku,name,price, and returns the notes."""
        self.project.drop(self.file(day, suffix), "\n".join(["sku,name,price", *rows, ""]))
        outcome = self.project.run("products")
        assert outcome.messages == []
        return outcome.notes

    def drop_sales(self, name, *rows):
        """Each row is a sku and a day of January 2024."""
        lines = [f"{sku},2024-01-{day:02}" if day else f"{sku}," for sku, day in rows]
        return self.project.drop(f"{name}.csv", "\n".join(["sku,sold_on", *lines, ""]))

    def sales(self, name, *rows):
        self.drop_sales(name, *rows)
        return self.project.run("sales")

    def back_out(self, day, suffix="", **options):
        return self.project.back_out(self.file(day, suffix), **options)

    def reload(self, day, suffix="", **options):
        return self.project.reload(self.file(day, suffix), **options)

    def mend(self, **options):
        return self.project.do(reload_stale, feed="sales", **options)

    def of_sales(self, column="price"):
        """A column of each fact's product, in the order of the files."""
        joined = "sales s left join products p on p.id = s.product_id"
        return [value for (value,) in self.project.sql(f"select p.{column} from {joined} order by s._file_id, s._line")]

    def versions(self, columns="name, price"):
        """Each version's sku, columns, and the days of January on which it starts and ends."""
        rows = self.project.sql(f"select sku, {columns}, valid_from, valid_to from products")
        rows.sort(key=lambda row: (row[0], str(row[-2] or "")))
        return [(*row[:-2], *map(day_of, row[-2:])) for row in rows]

    def stale(self):
        with open_for_writing(self.project.config) as warehouse:
            return {own.key.partition(".")[0]: own.state for own in warehouse.ledger.stale.of_feed("sales")}


def priced(project, period="date", **keys):
    """Apples cost 1 from the 1st, and 3 from the 20th."""
    star = Star(project, period=period)
    star.configure(**{"as_of": "sold_on"} | keys)
    star.products(1, "a,apple,1")
    star.products(20, "a,apple,3")
    return star


def sweep_sales(project):
    project.sql("update file_etl_deliveries set swept_at = found_at where feed = 'sales'")


def day_of(moment):
    text = moment and str(moment)[:10]
    return int(text[8:]) if text and text.startswith("2024-01") else text
