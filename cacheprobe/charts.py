"""The HTML report's charts. Each takes a Dataset and returns an Altair chart."""

from cacheprobe.analysis.render.charts import hit_rate_by_idle, timelines, waste_by_day

__all__ = ["hit_rate_by_idle", "timelines", "waste_by_day"]
