"""An N+1 query in SQLAlchemy's ORM, on PostgreSQL."""

import os

import sqlalchemy
from sqlalchemy import orm

from planted.culprits import served

# Preparing a statement would take a round trip of its own.
engine = sqlalchemy.create_engine(
    f"postgresql+psycopg://postgres@127.0.0.1:{os.environ['POSTGRES_PORT']}",
    connect_args={"prepare_threshold": None},
)


class Model(orm.DeclarativeBase):
    pass


class Author(Model):
    __tablename__ = "author"
    id: orm.Mapped[int] = orm.mapped_column(primary_key=True)
    name: orm.Mapped[str]


class Book(Model):
    __tablename__ = "book"
    id: orm.Mapped[int] = orm.mapped_column(primary_key=True)
    author_id: orm.Mapped[int] = orm.mapped_column(sqlalchemy.ForeignKey("author.id"))
    author: orm.Mapped[Author] = orm.relationship()


@served
def load_lazily(number):
    names = []
    with orm.Session(engine) as session:
        for book in session.scalars(sqlalchemy.select(Book)).all():
            names.append(book.author.name)  # planted: load_lazily


@served
def load_eagerly(number):
    with orm.Session(engine) as session:
        books = session.scalars(sqlalchemy.select(Book).options(orm.joinedload(Book.author)))
        return [book.author.name for book in books]
