package settings

import (
	"cmp"
	"fmt"
	"math"
	"path"
	"slices"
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

// A definition is one row of a table: a setting, and how its value is read.
type definition struct {
	name     string
	fallback string // the built-in default
	field
	doc string
	// brokerNames are its names among a broker's settings, the strongest first.
	brokerNames []string
	traits      traits
}

type traits uint8

const (
	// atStart marks a setting that Kafka reads only when the broker starts.
	atStart traits = 0
	// dynamic marks a broker's setting that Kafka lets change while it runs.
	dynamic traits = 1 << iota
	// unlisted marks a setting that is internal to Kafka, or gone from 4.4. It is
	// described only where it is set, since tools copy what is described to Kafka.
	unlisted
	// inert marks a setting that has no effect here. It is checked as Kafka checks it, stored
	// and described, so that files, tools and mirrors which were made for Kafka work unchanged.
	inert
	// vendors marks a setting that belongs to another maker's Kafka.
	vendors
)

func (d definition) is(trait traits) bool { return d.traits&trait != 0 }

// origins lists where the setting has a value, the strongest first. The last is its default.
func (d definition) origins(own Values, broker Layers) []Origin {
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
	return append(found, Origin{cmp.Or(d.brokerName(), d.name), d.fallback, kmsg.ConfigSourceDefaultConfig})
}

func (d definition) read(from Origin) error {
	if len(from.Value) > math.MaxInt16 { // older versions of DescribeConfigs could not carry it
		return fmt.Errorf("%s can have at most %d bytes", printable(from.Name), math.MaxInt16)
	}
	if err := d.set(inUnitOf(d.name, from)); err != nil {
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

// resolve reads every setting of a table, and each from its weakest origin to its strongest.
// So the overruled values are checked too. Each comes into force once the stronger ones are removed.
func resolve(table []definition, own Values, broker Layers) (err error) {
	for _, d := range table {
		for _, origin := range slices.Backward(d.origins(own, broker)) {
			err = cmp.Or(d.read(origin), err)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
