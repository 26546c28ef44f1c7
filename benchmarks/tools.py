"""The ten tools that every contender offers. The model calls the first."""

FORECAST = "Sunny, 21 degrees"
runs = 0


async def get_weather(city: str) -> str:
    """Look up today's weather in a city."""
    global runs
    runs += 1
    return f"{FORECAST} in {city}."


async def find_route(origin: str, destination: str) -> str:
    """Find the quickest way between two places."""
    return f"Take the tram from {origin} to {destination}."


async def list_events(city: str, day: str) -> str:
    """List the public events on a day."""
    return f"A concert in {city} on {day}."


async def book_table(restaurant: str, guests: int) -> str:
    """Reserve a table for this evening."""
    return f"A table for {guests} at {restaurant}."


async def convert_currency(amount: float, currency: str) -> str:
    """Convert an amount to the user's own currency."""
    return f"{amount} {currency} is about as much."


async def get_opening_hours(place: str) -> str:
    """Look up when a place is open."""
    return f"{place} is open from nine to five."


async def translate_phrase(phrase: str, language: str) -> str:
    """Translate a short phrase."""
    return f"{phrase} is the same in {language}."


async def search_hotels(city: str, nights: int) -> str:
    """Find hotels with a free room."""
    return f"Three hotels in {city} for {nights} nights."


async def add_reminder(text: str, minutes: int) -> str:
    """Remind the user of something later."""
    return f"In {minutes} minutes: {text}"


async def get_local_time(city: str) -> str:
    """Tell the time in a city."""
    return f"It is noon in {city}."


TOOLS = [
    get_weather,
    find_route,
    list_events,
    book_table,
    convert_currency,
    get_opening_hours,
    translate_phrase,
    search_hotels,
    add_reminder,
    get_local_time,
]
