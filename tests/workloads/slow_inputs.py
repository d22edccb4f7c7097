"""A service with one slow tenant, a quadratic function, their healthy forms, and secrets."""

import random
import time
import types
import wsgiref.util

TENANTS = ["acme", "globex", "hooli", "initech", "umbrella"]
SLOW_SECONDS = 0.04
SECRET = "hunter" + "2-s3cret"
HOSTILE = "<script>alert(1)</script>|`\"'\\\n\x1b[2J\u202e]]>"


def load_invoices():
    time.sleep(SLOW_SECONDS)


def handle(request, is_slow=False):
    if is_slow:
        load_invoices()


def serve(slow_tenant, rounds=20):
    for _ in range(rounds):
        for tenant in {*TENANTS, slow_tenant} - {None}:
            handle(types.SimpleNamespace(tenant=tenant), tenant == slow_tenant)


def serve_with_a_shared_tail():
    for number in range(40):
        for tenant in TENANTS:
            handle(types.SimpleNamespace(tenant=tenant), number % 10 == 5)


def serve_many_tenants():
    """The slow tenant first appears when every table of values is full."""
    for number in range(3_000):
        handle(types.SimpleNamespace(tenant=number))
        if number > 1_000 and number % 100 == 0:
            handle(types.SimpleNamespace(tenant="late"), True)


def serve_with_flask(slow_tenant):
    import flask

    app = flask.Flask(__name__)
    app.add_url_rule(
        "/invoices", "invoices", lambda: handle(None, "slow" in flask.request.args) or ""
    )
    for tenant in TENANTS * 20:
        environ = {"PATH_INFO": "/invoices", "HTTP_X_TENANT": tenant}
        environ["QUERY_STRING"] = "slow" if tenant == slow_tenant else ""
        wsgiref.util.setup_testing_defaults(environ)
        app(environ, lambda *_: None)


def quadratic(items):
    unique = []
    for item in items:
        if item not in unique:
            unique.append(item)
    return unique


def linear(items):
    total = 0
    for item in items:
        for _ in range(100):
            total += item
    return total


def call_with_sizes(function, smallest, largest):
    """Calls a function with sizes that are evenly spread on a logarithmic scale, shuffled."""
    sizes = [round(smallest * (largest / smallest) ** (step / 119)) for step in range(120)]
    random.Random(1).shuffle(sizes)
    for size in sizes:
        function(list(range(size)))


def log_in(user, password, headers):
    time.sleep(0.001)


def log_everybody_in():
    for name in ["ada-lovelace"] * 3:
        user = types.SimpleNamespace(name=name, apiKey=SECRET)
        log_in(user, SECRET, {"Authorization": SECRET})


def fail(request):
    raise type(request.tenant, (Exception,), {})


def serve_hostile():
    serve(HOSTILE, 10)
    try:
        fail(types.SimpleNamespace(tenant=HOSTILE))
    except Exception:
        pass
