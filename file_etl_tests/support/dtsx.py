"""Builds SSIS packages as the designer saves them."""

import itertools
from xml.sax.saxutils import escape, quoteattr

NAMESPACES = 'xmlns:DTS="www.microsoft.com/SqlServer/Dts" xmlns:Task="www.microsoft.com/sqlserver/dts/tasks"'
FOLDER = "C:\\vendor\\in"


def tag(element, *children, prefix="", **attributes):
    written = "".join(f" {prefix}{k}={quoteattr(str(v))}" for k, v in attributes.items() if v is not None)
    return f"<{element}{written}>{''.join(children)}</{element}>"


def dts(element, *children, **attributes):
    return tag(f"DTS:{element}", *children, prefix="DTS:", **attributes)


def properties(**values):
    return tag("properties", *(tag("property", escape(str(value)), name=name) for name, value in values.items()))


def set_by(**expressions):
    return "".join(dts("PropertyExpression", escape(text), Name=name) for name, text in expressions.items() if text)


def typed(text):
    """As in `wstr 50`, or `numeric 10 2`."""
    kind, *numbers = text.split()
    names = ["precision", "scale"] if kind == "numeric" else ["length"]
    return {"dataType": kind, **dict(zip(names, numbers, strict=False))}


def encoded(text):
    return "".join(f"_x{ord(character):04X}_" for character in text)


def connection(name, kind, *inner, expression=None, **settings):
    data = dts("ObjectData", dts("ConnectionManager", *inner, **settings))
    names = {"refId": f"Package.ConnectionManagers[{name}]", "ObjectName": name, "DTSID": f"{{{name}}}"}
    return dts("ConnectionManager", set_by(ConnectionString=expression), data, CreationName=kind, **names)


def flat_file(columns, name="file", delimiter=",", widths=None, end="\r\n", **settings):
    marks = [*["" if widths else delimiter] * (len(columns) - 1), end]
    fields = [
        dts("FlatFileColumn", ObjectName=own, ColumnDelimiter=encoded(mark), ColumnWidth=width)
        for own, mark, width in zip(columns, marks, widths or [None] * len(columns), strict=True)
    ]
    usual = {"Format": "Delimited", "LocaleID": 1033, "CodePage": 65001, "ColumnNamesInFirstDataRow": True}
    usual |= {"TextQualifier": encoded('"'), "ConnectionString": f"{FOLDER}\\a.csv"}
    return connection(name, "FLATFILE", dts("FlatFileColumns", *fields), **usual | settings)


def database(name="db", text="Data Source=sql1;Initial Catalog=dw;Integrated Security=SSPI;"):
    return connection(name, "OLEDB", ConnectionString=text)


class Flow:
    """Each method adds a component below an output, by default the last one's first, and returns that one's own."""

    def __init__(self, columns, name="Load", kind="FlatFileSource", file="file", on_error=None, **settings):
        self.name, self.components, self.paths, self.ids, self.last = name, [], [], {}, None
        own = [self.column("Source", column, kind, errorRowDisposition=on_error) for column, kind in columns.items()]
        external = [tag("externalMetadataColumn", refId=f"Source.{column}", name=column) for column in columns]
        rows = tag("outputColumns", *own), tag("externalMetadataColumns", *external)
        self.add("Source", kind, {"Rows": (rows, {})}, connection=file, **settings)

    def column(self, component, name, kind, *inner, **attributes):
        self.ids[name] = f"Package\\{self.name}\\{component}.Outputs[Rows].Columns[{name}]"
        return tag("outputColumn", *inner, lineageId=self.ids[name], name=name, **typed(kind), **attributes)

    def expression(self, text):
        """`{name}` stands for a column."""
        return text.format(**{name: f"#{{{lineage}}}" for name, lineage in self.ids.items()})

    def add(self, name, kind, outputs=None, inputs=(), connection=None, after=None, **settings):
        outputs = (outputs or {"Rows": ((), {})}) | {"Error": ((), {"isErrorOut": "true"})}
        written = [
            tag("output", *inner, refId=f"{name}.{own}", name=own, **more) for own, (inner, more) in outputs.items()
        ]
        link = tag("connection", connectionManagerRefId=f"Package.ConnectionManagers[{connection}]") * bool(connection)
        parts = properties(**settings), tag("connections", link), tag("inputs", tag("input", *inputs, refId=name))
        class_id = kind if kind[0] == "{" or "." in kind else f"Microsoft.{kind}"
        self.components.append(tag("component", *parts, tag("outputs", *written), name=name, componentClassID=class_id))
        if after or self.last:
            self.paths.append(tag("path", startId=after or self.last, endId=name))
        self.last = f"{name}.{next(iter(outputs))}"
        return self

    def derive(self, columns, name="Derive", after=None, **attributes):
        """A column with no type takes the place of the one of its name."""
        texts = {own: properties(Expression=self.expression(text)) for own, (_, text) in columns.items()}
        old = [
            tag("inputColumn", texts[own], lineageId=self.ids[own], cachedName=own, usageType="readWrite")
            for own, (kind, _) in columns.items()
            if not kind
        ]
        new = [self.column(name, own, kind, texts[own], **attributes) for own, (kind, _) in columns.items() if kind]
        outputs = {"Rows": ([tag("outputColumns", *new)], {})}
        return self.add(name, "DerivedColumn", outputs, [tag("inputColumns", *old)], after=after)

    def convert(self, columns, after=None, **attributes):
        new = [
            self.column(
                "Convert", own, kind, properties(SourceInputColumnLineageID=f"#{{{self.ids[old]}}}"), **attributes
            )
            for own, (old, kind) in columns.items()
        ]
        return self.add("Convert", "DataConvert", {"Rows": ([tag("outputColumns", *new)], {})}, after=after)

    def look_up(self, query, match, columns, on_error="FailComponent", no_match=0, connection="db", **settings):
        joins = [
            tag("inputColumn", properties(JoinToReferenceColumn=theirs), lineageId=self.ids[own])
            for own, theirs in match.items()
        ]
        new = [
            self.column("Lookup", own, kind, properties(CopyFromReferenceColumn=own)) for own, kind in columns.items()
        ]
        outputs = {"Match": ([tag("outputColumns", *new)], {"errorRowDisposition": on_error}), "NoMatch": ((), {})}
        inputs = [tag("inputColumns", *joins)]
        return self.add(
            "Lookup", "Lookup", outputs, inputs, connection, SqlCommand=query, NoMatchBehavior=no_match, **settings
        )

    def split(self, cases, on_error="FailComponent"):
        outputs = {"Default": ([properties(IsDefaultOut="true")], {})}
        for turn, (own, text) in reversed(list(enumerate(cases.items()))):
            settings = properties(Expression=self.expression(text), EvaluationOrder=turn)
            outputs[own] = [settings], {"errorRowDisposition": on_error}
        return self.add("Split", "ConditionalSplit", outputs)

    def sort(self, names, distinct=False):
        new = [self.column("Sort", own, "wstr", properties(SortColumnId=f"#{{{self.ids[own]}}}")) for own in names]
        return self.add("Sort", "Sort", {"Rows": ([tag("outputColumns", *new)], {})}, EliminateDuplicates=distinct)

    def unite(self, columns, *branches, name="Union"):
        """Each branch is an output, with the columns that it gives in the order of `columns`."""
        given = {after: [self.ids.get(own, own) for own in names] for after, names in branches}
        new = [self.column(name, own, kind) for own, kind in columns.items()]
        inputs = []
        for after, lineages in given.items():
            mapped = [
                tag("inputColumn", properties(OutputColumnLineageID=f"#{{{self.ids[own]}}}"), lineageId=lineage)
                for own, lineage in zip(columns, lineages, strict=True)
            ]
            inputs.append(tag("input", tag("inputColumns", *mapped), refId=f"{name} from {after}"))
            self.paths.append(tag("path", startId=after, endId=f"{name} from {after}"))
        self.last = f"{name}.Rows"
        outputs = tag("outputs", tag("output", tag("outputColumns", *new), refId=self.last, name="Rows"))
        self.components.append(
            tag("component", tag("inputs", *inputs), outputs, name=name, componentClassID="Microsoft.UnionAll")
        )
        return self

    def wizard(self, roles, current="", table="[dbo].[t]"):
        """A column's role is 1 for a key, 2 if it changes, and 3 if it is historical."""
        columns = [
            tag("inputColumn", properties(ColumnType=role), lineageId=self.ids[own], cachedName=own)
            for own, role in roles.items()
        ]
        outputs = {name: ((), {}) for name in ("New Output", "Changing Attribute Updates Output")}
        settings = {"SqlCommand": f"SELECT [a], [b] FROM {table}", "CurrentRowWhere": current}
        self.add("Wizard", "SCD", outputs, [tag("inputColumns", *columns)], "db", **settings)
        update = f"UPDATE {table} SET [b] = ? WHERE [a] = ?"
        self.add("Update", "OLEDBCommand", after="Wizard.Changing Attribute Updates Output", SqlCommand=update)
        self.last = "Wizard.New Output"
        return self

    def load(self, columns, table="[dbo].[t]", after=None, kind="OLEDBDestination", **settings):
        """Each of the table's columns has a type, or the column that fills it and a type."""
        pairs = {own: (own, given) if isinstance(given, str) else given for own, given in columns.items()}
        ours = [
            tag("inputColumn", lineageId=self.ids[source], externalMetadataColumnId=own)
            for own, (source, _) in pairs.items()
        ]
        theirs = [tag("externalMetadataColumn", refId=own, name=own, **typed(kind)) for own, (_, kind) in pairs.items()]
        inputs = tag("inputColumns", *ours), tag("externalMetadataColumns", *theirs)
        return self.add(f"Into {table}", kind, None, inputs, "db", after, **settings or {"OpenRowset": table})

    def write_file(self, columns, file="file", after=None, **settings):
        """Each of the file's columns has the column that fills it, or None."""
        ours = [
            tag("inputColumn", lineageId=self.ids[source], externalMetadataColumnId=own)
            for own, source in columns.items()
            if source
        ]
        theirs = [tag("externalMetadataColumn", refId=own, name=own) for own in columns]
        inputs = tag("inputColumns", *ours), tag("externalMetadataColumns", *theirs)
        return self.add(f"Into {file}", "FlatFileDestination", None, inputs, file, after, **settings)

    def task(self):
        pipeline = tag("pipeline", tag("components", *self.components), tag("paths", *self.paths))
        return task(self.name, "Microsoft.Pipeline", pipeline)


def task(name, kind, data="", *more, **attributes):
    return dts(
        "Executable", *more, dts("ObjectData", data), refId=name, ObjectName=name, ExecutableType=kind, **attributes
    )


def sql(name, statement, *variables, expression=None, result=None, **attributes):
    bindings = [
        tag("Task:ParameterBinding", prefix="Task:", ParameterName=at, DtsVariableName=own, ParameterDirection="Input")
        for at, own in enumerate(variables)
    ]
    bindings += [tag("Task:ResultBinding", prefix="Task:", ResultName=0, DtsVariableName=result)] if result else []
    settings = {"SqlStatementSource": statement, "ResultType": result and "ResultSetType_SingleRow"}
    data = tag("Task:SqlTaskData", *bindings, prefix="Task:", Connection="{db}", **settings)
    return task(name, "Microsoft.ExecuteSQLTask", data, set_by(SqlStatementSource=expression), **attributes)


def file_task(name, operation, destination=None, source="User::File", **more):
    paths = {"TaskSourcePath": source, "TaskIsSourceVariable": True, "TaskDestinationPath": destination}
    data = tag("FileSystemData", TaskOperationType=operation, TaskIsDestinationVariable=True, **paths, **more)
    return task(name, "Microsoft.FileSystemTask", data)


def mail(name, **more):
    settings = {"SMTPServer": "{smtp}", "From": "etl@example.com", "To": "a@example.com; b@example.com", **more}
    return task(name, "Microsoft.SendMailTask", tag("Task:SendMailTaskData", prefix="Task:", **settings))


def steps(*tasks, **constraints):
    """One after another. A keyword is a task's name, and gives the settings of the constraint that leads to it."""
    names = [own.split('DTS:refId="')[1].split('"')[0] for own in tasks]
    paths = [
        dts("PrecedenceConstraint", From=before, To=after, **constraints.get(after, {}))
        for before, after in itertools.pairwise(names)
    ]
    return dts("Executables", *tasks) + dts("PrecedenceConstraints", *paths)


def loop(body, pattern="*.csv", folder=None, retrieval=0, recurse=0):
    saved = {"Folder": FOLDER, "FileSpec": pattern, "FileNameRetrievalType": retrieval, "Recurse": recurse}
    data = tag("ForEachFileEnumeratorProperties", *(tag("FEFEProperty", **{k: v}) for k, v in saved.items()))
    enumerator = dts("ForEachEnumerator", set_by(Directory=folder), dts("ObjectData", data))
    mapping = dts("ForEachVariableMappings", dts("ForEachVariableMapping", VariableName="User::File", ValueIndex=0))
    return task("Loop", "STOCK:FOREACHLOOP", "", enumerator, body, mapping)


def variable(name, value="", expression=None):
    saved = dts("VariableValue", escape(str(value)), DataType=3 if isinstance(value, int) else 8)
    return dts(
        "Variable",
        saved,
        Namespace="User",
        ObjectName=name,
        EvaluateAsExpression=bool(expression),
        Expression=expression,
    )


def package(body, connections, *more, variables=(), version=8):
    parts = dts("ConnectionManagers", *connections), dts("Variables", variable("File"), *variables), *more, body
    whole = dts("Executable", dts("Property", str(version), Name="PackageFormatVersion"), *parts, ObjectName="P")
    return '<?xml version="1.0"?>' + whole.replace("<DTS:Executable", f"<DTS:Executable {NAMESPACES}", 1)
