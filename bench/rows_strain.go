package main

import "time"

// strainRows have their times in proportion to round, and their sizes to scale.
func strainRows(round time.Duration, scale float64) []row {
	distant := round / 5
	var rows []row
	for _, s := range []strain{
		burstStrain(round, distant),
		namesStrain("names", 10_000, round, 0),
		namesStrain("names-far", 2_000, round, distant),
		holdsStrain(round, distant),
		pauseStrain(round),
		readersStrain(),
		deadStrain(),
		blpopStrain(round),
		forgottenStrain(),
		replicaStrain(round),
		reenterStrain(),
		nestedStrain(),
		stuckStrain(round),
		churnStrain(),
	} {
		rows = append(rows, s.row(scale))
	}
	return grouped(strainGroup, 1, rows)
}
