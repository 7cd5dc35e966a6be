package settings

// A Mention is one place where a start gives one of the [ClusterDefaults].
type Mention struct {
	// Source is the name of a [Source], or empty for a value that was given directly.
	Source string `json:"source,omitempty"`
	Name   string `json:"name"`
	// Value is in the unit of the setting's main name.
	Value string `json:"value"`
}

// IsTyped reports whether the value was given directly, as with --set, and not by a file or a variable.
func (m Mention) IsTyped() bool { return m.Source == "" }

// Given has a start's mentions of the [ClusterDefaults], by their main names. The first mention
// of each wins. The others are kept so that a later start which merely leaves out the winner can
// be told from one that edits the value.
type Given map[string][]Mention

// GivenDefaults finds the [ClusterDefaults] in a start's settings. sources are what static was
// merged from, the strongest first. Without them, every value counts as given directly.
func GivenDefaults(static Values, sources []Source) Given {
	given := Given{}
	for _, d := range ClusterDefaults {
		for _, name := range brokerNames[d.Name].brokerNames {
			if value, gives := static[name]; gives {
				given[d.Name] = append(given[d.Name], d.mentions(name, value, sources)...)
			}
		}
	}
	return given
}

// mentions lists the sources that give one name, and first the one whose value was merged.
func (d ClusterDefault) mentions(name, merged string, sources []Source) []Mention {
	found := []Mention{{Name: name, Value: inUnitOf(d.Name, Origin{Name: name, Value: merged})}}
	attributed := false
	for _, source := range sources {
		value, gives := source.Values[name]
		switch {
		case !gives:
		case value == merged && !attributed:
			found[0].Source, attributed = source.Name, true
		default:
			found = append(found, Mention{Source: source.Name, Name: name, Value: inUnitOf(d.Name, Origin{Name: name, Value: value})})
		}
	}
	return found
}

// Winner returns the value that a start gives a setting, if it gives any.
func (g Given) Winner(name string) (value string, gives bool) {
	if len(g[name]) == 0 {
		return "", false
	}
	return g[name][0].Value, true
}
