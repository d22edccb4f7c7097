"""An N+1 query in Django's ORM: in Python on PostgreSQL, and in a template on SQLite."""

from django.db import connections, models
from django.template.loader import render_to_string

from planted.culprits import BOOKS, served


class Author(models.Model):
    name = models.TextField()

    class Meta:
        app_label = "shop"
        db_table = "author"


class Book(models.Model):
    title = models.TextField()
    author = models.ForeignKey(Author, models.DO_NOTHING)

    class Meta:
        app_label = "shop"
        db_table = "book"


@served
def query_each_author(number):
    names = []
    for book in Book.objects.all():
        names.append(book.author.name)  # planted: query_each_author


@served
def join_authors(number):
    return [book.author.name for book in Book.objects.select_related("author")]


@served
def render_each_author(number):
    render_to_string("django_books.html", {"books": Book.objects.using("sqlite")})


@served
def render_joined_authors(number):
    books = Book.objects.using("sqlite").select_related("author")
    render_to_string("django_books.html", {"books": books})


with connections["sqlite"].schema_editor() as editor:
    editor.create_model(Author)
    editor.create_model(Book)
for index in range(BOOKS):
    author = Author.objects.using("sqlite").create(name=f"Author {index}")
    Book.objects.using("sqlite").create(title=f"Book {index}", author=author)
