package settings

import (
	"slices"

	"github.com/agnivade/levenshtein"
)

// IsBrokerSetting reports whether a broker may be given a setting of this name,
// which is in lower case.
func IsBrokerSetting(name string) bool {
	_, _, ofOneListener := ofListener(name)
	return ofOneListener || slices.Contains(allBrokerNames(), name)
}

// Nearest returns the broker's setting that name most likely means. near reports
// whether name looks like a slip for it: a few letters are wrong, or it is the
// name that the setting has on a topic.
func Nearest(name string) (nearest string, near bool) {
	for _, d := range topicTable {
		if d.name == name {
			return d.brokerNames[0], true
		}
	}
	least := -1
	for _, candidate := range allBrokerNames() {
		if distance := levenshtein.ComputeDistance(name, candidate); least < 0 || distance < least {
			nearest, least = candidate, distance
		}
	}
	return nearest, least <= min(3, len(name)/4)
}

func allBrokerNames() (all []string) {
	for _, d := range brokerTable {
		all = append(all, d.brokerNames...)
	}
	for _, d := range topicTable {
		all = append(all, d.brokerNames...)
	}
	return all
}
