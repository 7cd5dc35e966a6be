package metadata

import (
	"maps"
	"slices"

	"github.com/kauri/kauri/internal/settings"
)

// A Start is what a node was started with, as far as that decides what is deleted
// and who is admitted. The metadata keeps one for each node, to tell a later
// start's edit from a repetition or a slip.
type Start struct {
	Directory ID `json:"directory,omitzero"`
	// Given has the cluster's defaults that the start set. In the metadata, it has
	// for each what the node last gave.
	Given settings.Given `json:"given,omitempty"`
	// Enforced is, in the metadata, the most that any start of the node has enforced.
	Enforced settings.Enforcement `json:"enforced,omitzero"`
}

// PlanStart returns the command that stores a node's start, and whether it would change anything.
//
//   - A value that is left out changes nothing, and neither does one that the node
//     gave last time: kafka-configs or another node may have changed it since.
//   - Any other value is an edit, and acts.
//   - But three kinds of value may only make the cluster keep more: those of a directory's
//     first start, one that [mayBeASlip], and one from a file or variable for a setting that
//     the node has never given and that someone has already changed.
func (m *Image) PlanStart(node int32, start Start) (_ StoreSettings, changes bool) {
	was := m.Starts[node]
	now := Start{Directory: start.Directory, Given: settings.Given{}, Enforced: was.Enforced.Union(start.Enforced)}
	maps.Copy(now.Given, was.Given)
	c := m.unchangedSettings()
	for _, d := range settings.ClusterDefaults {
		value, gives := start.Given.Winner(d.Name)
		last, gaveBefore := was.Given.Winner(d.Name)
		if !gives {
			continue
		}
		inForce := m.DefaultInForce(d)
		// A file or variable that the node has never given may be older than someone's choice.
		mayBeOutdated := !gaveBefore && !start.Given[d.Name][0].IsTyped() && !d.IsBuiltIn(inForce)
		switch {
		case gaveBefore && d.Same(value, last):
		case d.KeepsAsMuch(value, inForce):
			c.putInForce(d.Name, value)
		case mayBeASlip(d, start.Given[d.Name], was.Given[d.Name]):
			continue // it is not remembered either, or undoing the slip would look like an edit
		case was.Directory == start.Directory && !mayBeOutdated:
			c.putInForce(d.Name, value)
		}
		now.Given[d.Name] = withAbsentSources(start.Given[d.Name], was.Given[d.Name])
	}
	c.Starts = with(c.Starts, node, now)
	return c, now.Directory != was.Directory || now.Enforced != was.Enforced || !maps.EqualFunc(now.Given, was.Given, slices.Equal)
}

// WithoutEditsThatKeepLess returns what can be stored of a start that may yet fail.
func (m *Image) WithoutEditsThatKeepLess(node int32, start Start) Start {
	if m.Starts[node].Directory != start.Directory {
		return start // the first start of a directory has no such edits
	}
	start.Given = maps.Clone(start.Given)
	for _, d := range settings.ClusterDefaults {
		if value, gives := start.Given.Winner(d.Name); gives && !d.KeepsAsMuch(value, m.DefaultInForce(d)) {
			delete(start.Given, d.Name)
		}
	}
	return start
}

// mayBeASlip reports whether a start's value may differ from the last without anyone
// having chosen to keep less. Either it lay under a stronger one that is now left out, and
// has not been lowered since. Or it is the built-in value, which Kafka's stock file spells out.
func mayBeASlip(d settings.ClusterDefault, now, last []settings.Mention) bool {
	winner := now[0]
	isBuiltIn := d.IsBuiltIn(winner.Value)
	if len(last) == 0 {
		return isBuiltIn
	}
	wasOverruled := slices.ContainsFunc(last[1:], func(m settings.Mention) bool {
		return m.Source == winner.Source && m.Name == winner.Name && d.KeepsAsMuch(winner.Value, m.Value)
	})
	return wasOverruled && !slices.Contains(now, last[0]) || isBuiltIn && !winner.IsTyped()
}

// withAbsentSources adds to a start's mentions what other sources gave earlier, since they may be back.
func withAbsentSources(now, last []settings.Mention) []settings.Mention {
	absent := slices.DeleteFunc(slices.Clone(last), func(m settings.Mention) bool { return hasSource(now, m.Source) })
	return slices.Concat(now, absent)
}

func hasSource(mentions []settings.Mention, source string) bool {
	return slices.ContainsFunc(mentions, func(m settings.Mention) bool { return m.Source == source })
}

func (m *Image) unchangedSettings() StoreSettings {
	return StoreSettings{SettingsIndex: m.SettingsIndex, BrokerSettings: m.BrokerSettings, StoredSettings: m.StoredSettings, Starts: m.Starts}
}

// putInForce stores a value, and removes the dynamic values that would win over it.
func (c *StoreSettings) putInForce(name, value string) {
	c.StoredSettings = with(c.StoredSettings, name, value)
	for broker, values := range c.BrokerSettings {
		if _, set := values[name]; set {
			c.BrokerSettings = with(c.BrokerSettings, broker, without(values, name))
		}
	}
}

// PlanFirstSettings returns what a cluster stores when its metadata first can. Until
// then each node went by its own flags, so the value that keeps most is taken. A node
// that gave none went by the built-in one, but that counts only if there are topics:
// a new cluster takes what any founder gives.
func (m *Image) PlanFirstSettings(starts map[int32]Start) StoreSettings {
	c := m.unchangedSettings()
	c.Starts = starts
	if m.SettingsIndex == 0 {
		// Nobody has altered a setting, so these came with an import of the first release.
		c.StoredSettings, c.BrokerSettings = importedByVersion1(m.BrokerSettings[EveryBroker]), nil
	}
	for _, d := range settings.ClusterDefaults {
		var values []string
		for _, node := range slices.Sorted(maps.Keys(starts)) {
			if given, gives := starts[node].Given.Winner(d.Name); gives {
				values = append(values, given)
			}
		}
		if imported, ok := c.StoredSettings[d.Name]; ok {
			values = slices.DeleteFunc(values, func(given string) bool { return !d.KeepsAsMuch(given, imported) })
			values = append(values, imported)
		} else if values != nil && len(values) < len(starts) && m.partitions > 0 {
			values = append(values, settings.BuiltInDefault(d.Name))
		}
		if values != nil {
			c.StoredSettings = with(c.StoredSettings, d.Name, d.KeepsMost(values...))
		}
	}
	return c
}

// importedByVersion1 leaves out min.insync.replicas=1. Kafka writes that into its
// metadata by itself, and the first release could not tell it from a user's choice.
func importedByVersion1(defaults settings.Values) settings.Values {
	const minInSync = "min.insync.replicas"
	if defaults[minInSync] == "1" {
		return without(defaults, minInSync)
	}
	return defaults
}

// Required returns the least that a start of a node must enforce: all that the node
// itself has, and whatever else the cluster's secured nodes enforce. Of logins it is the
// narrowest scope among those, so that open listeners can be closed one node at a time.
func (m *Image) Required(node int32) settings.Enforcement {
	if m.Version() < StoredSettingsVersion {
		// Version 1 does not say what was enforced, but users and ACLs were made for that.
		required := settings.Enforcement{ACLs: len(m.ACLs) > 0}
		if len(m.Users.ByName) > 0 {
			required.Logins = settings.LoginsOnSomeListeners
		}
		return required
	}
	var all settings.Enforcement
	narrowest := settings.LoginsEverywhere
	for _, start := range m.Starts {
		all = all.Union(start.Enforced)
		if start.Enforced.Logins > settings.NoLogins {
			narrowest = min(narrowest, start.Enforced.Logins)
		}
	}
	all.Logins = min(all.Logins, narrowest)
	return all.Union(m.Starts[node].Enforced)
}
