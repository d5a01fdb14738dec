import asyncio

from app.base.batches import Batches


def test_items_that_wait_go_together_and_a_fault_reaches_only_its_own_batch():
    seen = []

    async def double(items):
        seen.append(items)
        await asyncio.sleep(0)
        if 4 in items:
            raise ValueError("four")
        return [2 * item for item in items]

    async def scenario():
        batches = Batches(double, largest=3)
        futures = [batches.add(item) for item in range(8)]
        futures.pop(1).cancel()
        return await asyncio.gather(*futures, return_exceptions=True)

    results = asyncio.run(scenario())
    assert seen == [[0, 2, 3], [4, 5, 6], [7]]
    assert list(map(str, results)) == ["0", "4", "6", "four", "four", "four", "14"]
