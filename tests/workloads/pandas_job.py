"""A pandas job that parses, joins, groups and reshapes a table."""

import io

import pandas


def margin(row):
    return row["price"] - row["cost"]


def run():
    rows = "".join(f"{index % 7},{index % 5},{index * 37 % 101}\n" for index in range(300))
    sales = pandas.read_csv(io.StringIO("shop,item,price\n" + rows))
    sales = sales.merge(pandas.DataFrame({"item": range(5), "cost": range(10, 15)}), on="item")
    sales["margin"] = sales.apply(margin, axis=1)
    table = sales.pivot_table("margin", "shop", "item", "sum")
    best = sales.groupby("shop")["margin"].apply(lambda group: group.nlargest(3).sum())
    return [int(table.sum().sum()), int(best.sum()), hasattr(sales, "discount")]
