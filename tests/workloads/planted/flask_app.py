"""The faults in Flask."""

import functools
import logging
import time

import flask

from planted import faults

app = flask.Flask(__name__)
logging.disable()


class PassThrough:
    def __init__(self, inner):
        self.inner = inner

    def __call__(self, environ, start_response):
        return self.inner(environ, start_response)


app.wsgi_app = PassThrough(app.wsgi_app)


def audited(view):
    @functools.wraps(view)
    def wrapper(**parameters):
        return view(**parameters)

    return wrapper


@app.route("/orders/<int:id>")
def show_order(id):
    faults.BLOCKING[flask.request.args["fault"]](id)
    return "ok"


@app.route("/audited/orders/<int:id>")
@audited
def audit_order(id):
    faults.BLOCKING[flask.request.args["fault"]](id)
    return "ok"


@app.route("/health")
@app.route("/users/<name>")
def health(**parameters):
    return "ok"


@app.route("/broken")
def broken():
    raise ValueError


@app.route("/unavailable")
def unavailable():
    return "", 503


@app.route("/invoice")
def invoice():
    exchange_rate = functools.partial(time.sleep, 0.12)
    return flask.render_template("jinja_invoice.html", items=range(3), exchange_rate=exchange_rate)


shops = flask.Blueprint("shops", __name__, url_prefix="/shops/<shop>")
shops.add_url_rule("/items/<int:item>", view_func=health)
app.register_blueprint(shops)
for page in range(250):
    app.add_url_rule(f"/pages/{page}", view_func=health)
