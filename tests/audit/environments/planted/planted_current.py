"""Small tasksets of the `verifiers.v1` API, over one warehouse. `defect` names the one that is planted."""

import verifiers.v1 as vf

__all__ = ["WarehouseTaskset"]

STOCK = {"anvils": 417, "bolts": 92, "chisels": 268}


class StockState(vf.State):
    items: list[str] = []  # noqa: RUF012 - pydantic copies it


class StockToolset(vf.Toolset[vf.ToolsetConfig, StockState]):
    @vf.tool
    def count_stock(self, item: str) -> str:
        """Count the units of an item in the warehouse's stock."""
        self.state.items.append(item)
        return str(STOCK.get(item, 0))


class Question(vf.TaskData):
    item: str
    units: str
    defect: str


class StockTask(vf.Task[Question, StockState]):
    @classmethod
    def toolsets(cls, config):
        return [StockToolset(vf.ToolsetConfig())]

    @vf.reward
    async def score_count(self, trace):
        data, reply = self.data, trace.last_reply
        if data.defect == "v1_substring_match":
            return float(data.units in reply)
        if data.defect == "v1_pays_for_any_call":
            return float(bool(trace.state.items))
        if data.defect == "v1_nan_reward" and not trace.state.items:
            return float("nan")
        return float(data.item in trace.state.items and reply == data.units)


class WarehouseConfig(vf.TasksetConfig):
    defect: str = ""


class WarehouseTaskset(vf.Taskset[StockTask, WarehouseConfig]):
    def load(self):
        defect = self.config.defect
        for item, units in [*STOCK.items()] * (2 if defect == "v1_duplicate_rows" else 1):
            prompt = f'How many "{item}" are in stock? Reply with the number alone.'
            yield StockTask(Question(prompt=prompt, item=item, units=str(units), defect=defect), self.config.task)


if __name__ == "__main__":
    StockToolset.run()
