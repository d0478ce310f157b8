"""Simulated shops and loans, for the demo and the benchmarks. None of it is real data."""

import numpy as np
import pyarrow as pa

_DAYS = np.array(["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"])
_DAY_EFFECTS = np.array([-0.15, -0.2, -0.1, 0.0, 0.15, 0.35, -0.05])

# The Mondays before Easter and before Black Friday, and how much the logarithm of sales rises then.
_HOLIDAY_WEEKS = np.array(
    ["2024-03-25", "2024-11-25", "2025-04-14", "2025-11-24", "2026-03-30"], "M8[D]"
)
_HOLIDAY_LIFT = 0.4


def simulated_shops(shops: int, days: int, seed: int = 0) -> pa.Table:
    """Ice cream sold on each day, shop after shop.

    All shops follow the weather, the price and the week. Each has a size and slopes of its own.
    """
    rng, shape = np.random.default_rng(seed), (shops, days)
    size, price_slope, promotion_lift, weekend_lift = rng.normal(
        [4.4, -0.35, 0.2, 0], [0.25, 0.12, 0.1, 0.15], (shops, 4)
    ).T[:, :, None]
    day, temperature = rng.integers(7, size=shape), rng.normal(18, 6, shape).round(1)
    rain = (rng.exponential(4, shape) * (rng.random(shape) < 0.3)).round(1)
    price, promotion = rng.uniform(2, 4, shape).round(2), rng.random(shape) < 0.25
    weather = 0.35 * np.tanh((temperature - 20) / 5) - 0.3 * (1 - np.exp(-rain / 2))
    week = _DAY_EFFECTS[day] + weekend_lift * (day >= 5)
    offer = price_slope * (price - 3) + promotion_lift * promotion
    columns = {
        "day": _DAYS[day],
        "temperature": temperature,
        "rain": rain,
        "price": price,
        "promotion": np.where(promotion, "yes", "no"),
        "sold": rng.poisson(np.exp(size + weather + week + offer)),
    }
    names = np.repeat([f"shop{number}" for number in range(1, shops + 1)], days)
    return pa.table({"shop": names, **{name: cells.ravel() for name, cells in columns.items()}})


def simulated_sales(
    stores: int, items: int, weeks: int, seed: int = 0, has_holidays: bool = False
) -> pa.Table:
    """Each item's weekly sales in each store, week after week, from the first Monday of 2024.

    They follow the price, promotions and the time of year, about a level that wanders. With
    holidays, more is sold in the weeks of Easter and of Black Friday.
    """
    rng, shape = np.random.default_rng(seed), (weeks, stores, items)
    week, store, item = np.indices(shape)
    size = rng.normal(4, 0.5, (stores, 1)) + rng.normal(0, 0.4, items)
    level = size + rng.normal(0, 0.05, shape).cumsum(axis=0)
    usual, promotion = rng.uniform(2, 5, items), rng.random(shape) < 0.2
    price = (usual * rng.uniform(0.85, 1.15, shape)).round(2)
    season = 0.3 * np.sin(2 * np.pi * (week / 52 + item / items))
    dates = np.datetime64("2024-01-01") + np.timedelta64(7, "D") * week
    season += _HOLIDAY_LIFT * has_holidays * np.isin(dates, _HOLIDAY_WEEKS)
    columns = {
        "date": dates,
        "store": np.char.add("store", (store + 1).astype(str)),
        "item": np.char.add("item", (item + 1).astype(str)),
        "price": price,
        "promotion": np.where(promotion, "yes", "no"),
        "sold": rng.poisson(np.exp(level + season + 0.35 * promotion) * (usual / price) ** 1.5),
    }
    return pa.table({name: cells.ravel() for name, cells in columns.items()})


def simulated_loans(rows: int, seed: int = 0) -> pa.Table:
    """Applicants, and whether each loan went bad. Debt and late payments raise that risk."""
    rng = np.random.default_rng(seed)
    age, late_payments = rng.integers(20, 70, rows), rng.poisson(0.6, rows)
    income = (rng.lognormal(10.4, 0.45, rows) * (age / 40) ** 0.3).round(-2)
    debt = (income**0.5 * rng.gamma(2, 30, rows)).round(-2)
    home = rng.choice(["own", "mortgage", "rent"], rows)
    odds = 3.5 * np.minimum(debt / income, 1) + 0.7 * late_payments + 0.5 * (home == "rent")
    odds += 1.2 * np.exp((20 - age) / 12) - 4.2
    is_bad = rng.logistic(size=rows) < odds
    columns = {"income": income, "debt": debt, "age": age, "late_payments": late_payments}
    return pa.table(columns | {"home": home, "outcome": np.where(is_bad, "bad", "good")})
