"""The planted applications, with the faults of the modules that `CULPRIT_MODULES` lists."""

import importlib
import os


def import_faults():
    for name in os.environ["CULPRIT_MODULES"].split():
        importlib.import_module(f"planted.culprits.{name}")


def django():
    from django.conf import settings

    from planted import django_app

    settings.DATABASES = {
        "default": {
            "ENGINE": "django.db.backends.postgresql",
            "NAME": "postgres",
            "USER": "postgres",
            "HOST": "127.0.0.1",
            "PORT": os.environ.get("POSTGRES_PORT"),
            "CONN_MAX_AGE": None,
        },
        "sqlite": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"},
    }
    application = django_app.wsgi()
    import_faults()
    return application


def flask():
    from planted import flask_app

    import_faults()
    return flask_app.app


def fastapi():
    from planted import fastapi_app

    import_faults()
    return fastapi_app.app
