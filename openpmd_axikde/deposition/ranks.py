from ..ranks import sum_over_ranks as sum_over_ranks
