"""The synthesis plan. It is all that the loop may change between attempts."""

from typing import Annotated, Any, Literal

from pydantic import Field, JsonValue

from synthwright.core.candidate import CombiningRule
from synthwright.schemas.base import StrictModel

Protection = Literal["light", "standard", "strong"]
PROTECTION_LEVELS: dict[Protection, float] = {"light": 0.0, "standard": 0.25, "strong": 0.6}
Order = Literal["auto", "file", "complexity", "use_cases", "association"]
Distribution = Literal["auto", "normal", "lognormal", "gamma", "exponential", "weibull"]
AmountMethod = Literal["rank_normal", "normal", "lognormal", "count", "pmm"]


class Priors(StrictModel):
    """Coefficients are those of standardised numbers and of 0/1 indicators."""

    coefficient_sd: float = Field(5, gt=0)
    """The spread of the normal prior on logistic, multinomial, ordinal and count coefficients."""
    intercept_sd: float = Field(10, gt=0)
    """The same for their intercepts and cut points."""
    linear_sd: float | None = Field(None, gt=0)
    """The same for linear slopes, in residual standard deviations; flat when left out."""
    variance_rows: float = Field(0, ge=0)
    """How many rows the prior on a residual variance is worth. It centres on the column's."""
    concentration: float = Field(0, ge=0)
    """The Dirichlet prior of `marginal` and `table`: the count added to each category."""


class Mcmc(StrictModel):
    chains: int = Field(4, ge=2, le=16)
    """How many chains to run."""
    draws: int = Field(200, ge=50, le=20_000)
    """Draws in each chain. They are doubled, twice at most, until the chains converge."""
    max_r_hat: float = Field(1.05, gt=1)
    """The largest split R-hat that any parameter may have."""
    min_effective_size: float = Field(200, gt=0)
    """The smallest effective sample size that any parameter may have."""


class Estimator(StrictModel):
    name: str = Field(pattern=r"^([A-Za-z]\w*\.)+[A-Za-z]\w*$")
    """A scikit-learn classifier or regressor, such as sklearn.linear_model.Ridge."""
    parameters: dict[str, JsonValue] = Field(default_factory=dict)
    """The arguments of its constructor."""


class MethodOptions(StrictModel):
    """What the plan sets for every column, and a column may set for itself."""

    method: str | None = None
    """The model that draws the column."""
    min_leaf: int | None = Field(None, ge=1)
    """The fewest donors in a leaf, cell or match; set by `protection` when left out."""
    min_leaf_values: int | None = Field(None, ge=1)
    """The fewest different values among the donors of a leaf of `cart` or `forest`."""
    smoothing: float | None = Field(None, ge=0, le=1)
    """Noise on drawn numbers, as a share of the column's ranks."""
    noise: float | None = Field(None, ge=0, le=1)
    """The share of drawn values that are drawn again from the margin, uncommon ones first."""
    count_noise: float | None = Field(None, ge=0)
    """The scale of Laplace noise on the counts behind `marginal` and `table`."""
    trees: int | None = Field(None, ge=1, le=1000)
    """Trees in a `forest`; 10 when left out."""
    distribution: Distribution | None = None
    """The family that `distribution` fits; the best by AIC when left out."""
    nonzero: AmountMethod | None = None
    """How `two_part` models the amounts that are not zero; `rank_normal` when left out."""
    extrapolate: bool | None = None
    """Whether modelled numbers may leave the data's range. Declared bounds still hold."""
    priors: Priors | None = None
    """Priors of the regression and table methods."""


class ColumnPlan(MethodOptions):
    """Settings for one column. Those left out come from the plan."""

    predictors: tuple[str, ...] | None = None
    """The columns that the model may use. They are visited first."""
    formula: str | None = None
    """An expression that computes this column from others, in place of a model."""
    within: str | None = None
    """The column in which these codes nest, as a school does in a district."""


class Replace(StrictModel):
    """A row that meets either test is synthesized. The others are released as they are."""

    where: str | None = None
    """A condition, such as `income > 200000`."""
    keys_rarer_than: int | None = Field(None, ge=2)
    """Rows whose combination of the key columns fewer than this many units share."""


class Plan(MethodOptions):
    method: str = "boosted"
    """The model for every column that names none."""
    smoothing: float = Field(0, ge=0, le=1)
    """Noise on drawn numbers, as a share of the column's ranks."""
    protection: Protection | Annotated[float, Field(ge=0, le=1, strict=True)] = "standard"
    """Protection against fidelity, from 0 to 1. The three names stand for 0, 0.25 and 0.6."""
    calibrate: bool | None = None
    """Whether to adjust the file toward the large cells of the confidential two-way tables."""
    implicates: int = Field(1, ge=1, le=100)
    """How many synthetic files to draw."""
    rows: int | None = Field(None, ge=1, le=1_000_000_000)
    """Rows in each implicate; as many as the gold-standard dataset has when left out."""
    order: Order | tuple[str, ...] = "auto"
    """The visit order. Columns that a list leaves out follow it."""
    start: tuple[str, ...] = ()
    """Columns that are drawn first, together, from their joint table."""
    strata: tuple[str, ...] = ()
    """Columns within whose combinations the others get models of their own."""
    min_stratum: int = Field(100, ge=10)
    """Strata with fewer units are pooled."""
    find_mappings: bool = True
    """Whether to look for exact relations, such as mappings, sums and order, and keep them."""
    ignore_relations: tuple[Annotated[tuple[str, ...], Field(min_length=1)], ...] = ()
    """Lists of columns. A found relation that has all the columns of one list is not kept."""
    columns: dict[str, ColumnPlan] = Field(default_factory=dict)
    """Settings for single columns."""
    keep: tuple[str, ...] = ()
    """Columns released as they are, which makes the synthesis partial."""
    replace: Replace | None = None
    """The only rows to synthesize, which makes the synthesis partial."""
    posterior: bool = False
    """Whether each implicate gets fresh parameters from their posterior distribution."""
    mcmc: Mcmc = Mcmc()
    """How the posterior of logistic, multinomial, ordinal and count models is sampled."""
    combining_rule: CombiningRule | None = None
    """The rule that data users are told to apply; follows from the plan when left out."""
    estimators: dict[str, Estimator] = Field(default_factory=dict)
    """Further methods, each a scikit-learn estimator under a name of your choice."""

    def apply_overrides(self, overrides: Plan) -> Plan:
        """This plan with the keys that `overrides` sets. Nested sections merge key by key."""
        base, changes = (plan.model_dump(exclude_unset=True) for plan in (self, overrides))
        estimators = base.get("estimators", {}) | changes.get("estimators", {})
        return Plan.model_validate(_merge_sections(base, changes) | {"estimators": estimators})

    @property
    def protection_level(self) -> float:
        """`protection` as a number from 0 to 1."""
        protection = self.protection
        return PROTECTION_LEVELS[protection] if isinstance(protection, str) else protection

    @property
    def is_partial(self) -> bool:
        return bool(self.keep) or self.replace is not None

    @property
    def is_calibrated(self) -> bool:
        if self.calibrate is not None:
            return self.calibrate
        # Calibration would choose the very draws that noise had left alone.
        is_noisy = any(each.noise or each.count_noise for each in (self, *self.columns.values()))
        return self.method == "boosted" and not is_noisy


def _merge_sections(base: Any, overrides: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(overrides, dict)):
        return overrides
    return base | {key: _merge_sections(base.get(key), value) for key, value in overrides.items()}
