"""One line asks three HTTP suppliers for a price. One of them is slow to price a rare item."""

import os

import httpx
import requests

from planted.culprits import served

HTTP = [f"http://{address}" for address in os.environ["HTTP_SUPPLIERS"].split()]
HTTPS = [f"https://{address}" for address in os.environ["HTTPS_SUPPLIERS"].split()]

# Neither client may go through a proxy that the environment names.
session = requests.Session()
session.trust_env = False
session.verify = os.environ["SUPPLIER_CERTIFICATE"]
client = httpx.AsyncClient(
    trust_env=False, timeout=None, limits=httpx.Limits(keepalive_expiry=None)
)


@served
def price_rare_item(number):
    for supplier in HTTP:
        session.get(f"{supplier}/rare")  # planted: price_rare_item


@served
def price_any_item(number):
    item = "rare" if number % 8 == 7 else "common"
    for supplier in HTTP:
        session.get(f"{supplier}/{item}")  # planted: price_any_item


@served
def price_over_tls(number):
    for supplier in HTTPS:
        session.get(f"{supplier}/rare")  # planted: price_over_tls


@served
def price_common_item(number):
    for supplier in HTTP:
        session.get(f"{supplier}/common")


@served
async def await_rare_price(number):
    for supplier in HTTP:
        await client.get(f"{supplier}/rare")  # planted: await_rare_price


@served
async def await_common_price(number):
    for supplier in HTTP:
        await client.get(f"{supplier}/common")
