#include "profile/view/noise.h"

#include <math.h>

static double square(double value)
{
	return value * value;
}

void share_estimate_add(struct share_estimate *estimate, double part, struct weighed row,
			struct weighed whole)
{
	double share = row.sum / whole.sum;
	/* That of a ratio, to first order. For n equal weights it is share * (1 - share) / n. */
	double variance = (square(1 - share) * row.squares +
			   square(share) * fmax(whole.squares - row.squares, 0)) /
			  square(whole.sum);

	estimate->mean += part * share;
	estimate->mean_square += part * square(share);
	estimate->variance += square(part) * variance;
	estimate->sampling_spread += part * (1 - part) * variance;
}

double noise_claim(const struct share_estimate row[2], const struct side_noise sides[2])
{
	double pooled = (row[0].mean * sides[0].samples + row[1].mean * sides[1].samples) /
			(sides[0].samples + sides[1].samples);

	return fmax(pooled * (1 - pooled), 0);
}

/* The number of standard deviations that a normal variable exceeds with this chance. */
static double normal_quantile(double chance)
{
	double deviations = 0;

	for (int halvings = 0; halvings < 16; halvings++) {
		double step = ldexp(8, -halvings);

		if (erfc((deviations + step) / M_SQRT2) / 2 > chance)
			deviations += step;
	}
	return deviations;
}

/* The variance between runs that sampling does not explain, by the method of moments. */
static double variance_between_runs(const struct share_estimate row[2],
				    const struct side_noise sides[2])
{
	double excess = 0;
	double scale = 0;

	for (int i = 0; i < 2; i++) {
		excess += row[i].mean_square - square(row[i].mean) - row[i].sampling_spread;
		scale += 1 - sides[i].squared_parts;
	}
	return scale > 0 ? fmax(excess / scale, 0) : 0;
}

double noise_of_change(const struct share_estimate row[2], const struct side_noise sides[2],
		       double all_claims)
{
	double claim = noise_claim(row, sides);

	if (claim == 0)
		return 0;
	/* Shares of 0 and 1 show no variance of their own, however few their samples. */
	double sampling = fmax(row[0].variance + row[1].variance,
			       claim * (1 / sides[0].samples + 1 / sides[1].samples));
	double between = variance_between_runs(row, sides) *
			 (sides[0].squared_parts + sides[1].squared_parts);
	double variance = sampling + between;
	double z = normal_quantile(FALSE_ALARM_RATE * claim / fmax(all_claims, claim));

	/* A spread that rests on few runs is uncertain. This is the first term of Welch's series.
	 */
	if (between > 0) {
		double freedom = 1 / sides[0].squared_parts + 1 / sides[1].squared_parts - 2;

		z += (z * z * z + z) / 4 * square(between / variance) / fmax(freedom, 1);
	}
	return z * sqrt(variance);
}
