package settings

import (
	"fmt"
	"math"
	"path"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Values are settings as people write them, by name.
type Values = map[string]string

// A Layer is the settings from one source.
type Layer struct {
	Source kmsg.ConfigSource
	Values Values
}

// Layers are the sources of a broker's settings, the strongest first: its own dynamic
// settings, those for all brokers, and its start's.
type Layers []Layer

// An Origin is a place where a setting has a value.
type Origin struct {
	Name, Value string
	Source      kmsg.ConfigSource
}

// A Description is a setting as DescribeConfigs shows it.
type Description struct {
	Origin
	Kind     kmsg.ConfigType
	Doc      string
	ReadOnly bool
	Synonyms []Origin // the strongest first
}

// A definition is one row of a table: a setting, and how its value is read into a T.
type definition[T any] struct {
	name     string
	fallback string // the built-in default
	doc      string
	field[T]
	// brokerNames are its names among a broker's settings, the strongest first.
	brokerNames []string
}

// origins lists where the setting has a value, the strongest first. The last is its default.
func (d *definition[T]) origins(own Values, broker Layers) []Origin {
	var found []Origin
	if value, ok := own[d.name]; ok {
		found = append(found, Origin{d.name, value, kmsg.ConfigSourceDynamicTopicConfig})
	}
	for _, name := range d.brokerNames {
		for _, layer := range broker {
			if value, ok := layer.Values[name]; ok {
				found = append(found, Origin{name, value, layer.Source})
			}
		}
	}
	if len(found) > 0 && found[len(found)-1].Source == kmsg.ConfigSourceDefaultConfig {
		return found
	}
	name := d.name
	if len(d.brokerNames) > 0 {
		name = d.brokerNames[0]
	}
	return append(found, Origin{name, d.fallback, kmsg.ConfigSourceDefaultConfig})
}

func (d *definition[T]) read(into *T, from Origin) error {
	if len(from.Value) > math.MaxInt16 { // older versions of DescribeConfigs could not carry it
		return fmt.Errorf("%s can have at most %d bytes", printable(from.Name), math.MaxInt16)
	}
	if err := d.set(into, inUnitOf(d.name, from)); err != nil {
		return invalid(from.Name, from.Value, err)
	}
	return nil
}

var millisPerUnit = map[string]int64{".hours": time.Hour.Milliseconds(), ".minutes": time.Minute.Milliseconds()}

// inUnitOf converts the likes of log.retention.hours to milliseconds, if the main name has those.
func inUnitOf(mainName string, o Origin) string {
	value := strings.TrimSpace(o.Value)
	unit := millisPerUnit[path.Ext(o.Name)]
	if unit == 0 || !strings.HasSuffix(mainName, ".ms") {
		return value
	}
	n, err := strconv.ParseInt(value, 10, 64)
	if err != nil || n < 0 {
		return value
	}
	return strconv.FormatInt(min(n, math.MaxInt64/unit)*unit, 10)
}

// resolve reads every setting of a table. It checks the overruled values too, since each
// comes into force as soon as the stronger ones are removed.
func resolve[T any](table []definition[T], own Values, broker Layers) (T, error) {
	var result, overridden T
	for i := range table {
		into := &result
		for _, origin := range table[i].origins(own, broker) {
			if err := table[i].read(into, origin); err != nil {
				return result, err
			}
			into = &overridden
		}
	}
	return result, nil
}
