"""Any loss. Its worst case comes from a local search, and is then proven where it can be."""

from wdro_cvx.families.family import Family
from wdro_cvx.families.general.search import general_worst_case

FAMILY = Family(name="general", worst_case=general_worst_case)
