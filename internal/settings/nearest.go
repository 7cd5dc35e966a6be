package settings

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

var sortedTopicNames, sortedBrokerNames = slices.Sorted(maps.Keys(topicNames)), slices.Sorted(maps.Keys(brokerNames))

// Nearest returns the broker's setting that name most likely means. near reports
// whether name looks like a mistake for it: a few letters or the last word are wrong,
// the first or the last word is missing, or it is the setting's name on a topic.
func Nearest(name string) (nearest string, near bool) {
	if meant := topicNames[strings.TrimPrefix(name, "log.")].brokerName(); meant != "" {
		return meant, true
	}
	if _, known := brokerNames["log."+name]; known {
		return "log." + name, true
	}
	nearest, edits := closest(name, slices.Concat(sortedBrokerNames, namesForListenerIn(name)))
	const mostEdits, lettersPerEdit, leastWords = 3, 4, 3
	fewEdits := edits <= min(mostEdits, len(name)/lettersPerEdit)
	otherEnding := strings.Count(nearest, ".")+1 >= leastWords && (stem(name) == stem(nearest) || name == stem(nearest))
	return nearest, fewEdits || otherEnding
}

// namesForListenerIn takes the third word of name for a listener, and returns that listener's settings.
func namesForListenerIn(name string) (names []string) {
	words := strings.SplitN(name, ".", 4)
	if len(words) < 4 || len(name) > maxNameBytes {
		return nil
	}
	for _, setting := range sortedBrokerNames {
		if prefixed := listenerPrefix + words[2] + "." + setting; takesListenerPrefix(setting) && IsBrokerSetting(prefixed) {
			names = append(names, prefixed)
		}
	}
	return names
}

// stem returns a name without its last word.
func stem(name string) string { return name[:max(strings.LastIndexByte(name, '.'), 0)] }

func closest(name string, candidates []string) (nearest string, edits int) {
	name = strings.ToLower(name[:min(len(name), maxNameBytes)])
	for _, candidate := range candidates {
		if distance := levenshtein.ComputeDistance(name, candidate); nearest == "" || distance < edits {
			nearest, edits = candidate, distance
		}
	}
	return nearest, edits
}

// unknownToBrokers returns the error for a name that no broker has. It never quotes the value, which may be a secret.
func unknownToBrokers(name string) error {
	if ofTopics, known := topicNames[name]; known && ofTopics.brokerName() == "" {
		return fmt.Errorf("%s is a topic's setting, and a broker has no default for it", name)
	} else if known {
		return fmt.Errorf("%s is a topic's setting; the broker's, which is the default for all topics, is %s", name, ofTopics.brokerName())
	}
	nearest, _ := Nearest(name)
	return fmt.Errorf("neither kauri nor Kafka has the broker setting %.100q; the nearest is %s", name, printable(nearest))
}

func unknownToTopics(name string) error {
	if meant, isDefault := topicNames[brokerNames[name].name]; isDefault {
		return fmt.Errorf("%s is a broker's setting; a topic's is %s", name, meant.name)
	}
	nearest, _ := closest(name, sortedTopicNames)
	return fmt.Errorf("kauri has no topic setting %.100q; the nearest is %s", name, nearest)
}
