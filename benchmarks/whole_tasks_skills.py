"""The skills with typed tools that whole_tasks.py offers beside the example skills."""

from datetime import date
from typing import Literal

from agentskills import AgentSkill
from agentskills.errors import ToolError


def count_stock(product: Literal["kettle", "toaster", "blender"]) -> str:
    """Count the units of a product in stock."""
    units = {"kettle": 137, "toaster": 26, "blender": 58}[product]
    return f"{units} units of {product} are in stock."


def track_order(order_number: int) -> dict[str, str]:
    """Get the carrier and the delivery day of an order."""
    orders = {
        4417: ("DHL", "Thursday"),
        9052: ("FedEx", "Monday"),
        3186: ("UPS", "Saturday"),
        7730: ("Royal Mail", "Wednesday"),
    }
    if order_number not in orders:
        raise ToolError(f"There is no order {order_number}.")
    return dict(zip(("carrier", "arrives_on"), orders[order_number], strict=True))


Currency = Literal["USD", "EUR", "GBP"]


def convert_money(amount: float, source: Currency, target: Currency) -> float:
    """Convert an amount from the source currency to the target currency."""
    per_dollar = {"USD": 1, "EUR": 0.92, "GBP": 0.74}
    return round(amount / per_dollar[source] * per_dollar[target], 2)


def find_colleague(name: str) -> dict[str, str]:
    """Look a colleague up by name."""
    staff = {
        "priya": ("Finance", "5521", "Leeds"),
        "tomas": ("Legal", "8834", "Prague"),
        "mei": ("Design", "2967", "Lisbon"),
    }
    for first_name, entry in staff.items():
        if first_name in name.lower():
            return dict(zip(("department", "extension", "office"), entry, strict=True))
    raise ToolError(f"Nobody is called {name}.")


def get_forecast(city: str, day: Literal["today", "tomorrow"] = "today") -> str:
    """Get the weather forecast for a city."""
    forecasts = {
        "oslo": {"today": "snow, 3 degrees", "tomorrow": "fog, 6 degrees"},
        "madrid": {"today": "sunny, 31 degrees", "tomorrow": "thunderstorms, 24 degrees"},
        "dublin": {"today": "drizzle, 12 degrees", "tomorrow": "windy, 14 degrees"},
    }
    for known, days in forecasts.items():
        if known in city.lower():
            return f"{city} {day}: {days[day]}."
    raise ToolError(f"There is no forecast for {city}.")


def days_between(start: date, end: date) -> int:
    """Count the days from one date to another."""
    return abs((end - start).days)


def weekday_of(day: date) -> str:
    """Name the day of the week on which a date falls."""
    return day.strftime("%A")


_DEFINITIONS = [
    (
        "stock-check",
        "Looks up how many units of a product are in stock in the warehouse.",
        "Call count_stock with the product, then answer with the number that it returns.",
        [count_stock],
    ),
    (
        "order-tracking",
        "Finds who is delivering a customer's order and when it arrives.",
        "Call track_order with the order's number. Tell the customer what they asked for.",
        [track_order],
    ),
    (
        "currency",
        "Converts money between dollars, euros and pounds at today's rate.",
        "Never guess a rate. Use convert_money, and report its result.",
        [convert_money],
    ),
    (
        "staff-directory",
        "Finds a colleague's department, phone extension and office.",
        "Look the person up with find_colleague. Give only the detail that was asked for.",
        [find_colleague],
    ),
    (
        "weather",
        "Gives the weather forecast and the temperature for a city, today or tomorrow.",
        "Get the forecast from get_forecast, and pass it on briefly.",
        [get_forecast],
    ),
    (
        "calendar",
        "Counts the days between two dates, and tells the weekday of a date.",
        "For the length of a period, call days_between. For a day of the week, call weekday_of. "
        "Write dates as YYYY-MM-DD.",
        [days_between, weekday_of],
    ),
]
TYPED_SKILLS = {
    name: (AgentSkill(name=name, description=description, skill_content=content), tools)
    for name, description, content, tools in _DEFINITIONS
}
