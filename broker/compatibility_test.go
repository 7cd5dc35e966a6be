package broker_test

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/broker/brokertest"
	"github.com/kauri/kauri/internal/settings"
	"github.com/kauri/kauri/internal/wire/wiretest"
)

// compatibilityTable returns the rows under a heading of the page, without backticks.
func compatibilityTable(t *testing.T, heading string) (rows [][]string) {
	t.Helper()
	page, err := os.ReadFile("../docs/compatibility.md")
	must(t, err)
	_, section, _ := strings.Cut(strings.ReplaceAll(string(page), "\r", ""), "\n## "+heading+"\n")
	section, _, _ = strings.Cut(section, "\n#")
	for line := range strings.SplitSeq(strings.ReplaceAll(section, "`", ""), "\n") {
		if cells, ok := strings.CutPrefix(line, "| "); ok {
			rows = append(rows, strings.Split(strings.TrimSuffix(cells, " |"), " | "))
		}
	}
	if len(rows) < 3 {
		t.Fatalf("the page has no table under %q", heading)
	}
	return rows[2:]
}

func TestCompatibilityListsTheAPIs(t *testing.T) {
	client := wiretest.Dial(t, brokertest.Start(t).Addr())
	var advertised [][]string
	for _, api := range wiretest.Ask[*kmsg.ApiVersionsResponse](client, new(kmsg.ApiVersionsRequest)).ApiKeys {
		versions := fmt.Sprint(api.MinVersion)
		if api.MaxVersion > api.MinVersion {
			versions += fmt.Sprint("-", api.MaxVersion)
		}
		advertised = append(advertised, []string{fmt.Sprint(api.ApiKey), strings.Replace(kmsg.NameForKey(api.ApiKey), "ID", "Id", 1), versions})
	}
	same(t, "the page's APIs", compatibilityTable(t, "APIs"), advertised)
}

func TestCompatibilityListsTheSettings(t *testing.T) {
	shown := strings.NewReplacer("9223372036854775807", "max")
	var ofTopics, ofBrokers [][]string
	for _, d := range settings.DescribeTopic(nil, nil) {
		ofTopics = append(ofTopics, []string{d.Name, d.Synonyms[0].Name, shown.Replace(d.Value), d.Doc})
	}
	for _, d := range settings.DescribeBroker(nil) {
		if d.ReadOnly { // the others are the topics' defaults
			ofBrokers = append(ofBrokers, []string{d.Name, d.Value, d.Doc})
		}
	}
	same(t, "the page's topic settings", compatibilityTable(t, "Topic settings"), ofTopics)
	same(t, "the page's broker settings", compatibilityTable(t, "Broker settings"), ofBrokers)
}

func TestCompatibilityListsWhatStopsAStart(t *testing.T) {
	example := regexp.MustCompile(`([a-z.]+)=(\S+)`)
	for _, row := range compatibilityTable(t, "Settings that stop a start") {
		examples := example.FindAllStringSubmatch(row[0], -1)
		if examples == nil {
			t.Errorf("%q has no NAME=VALUE", row[0])
		}
		for _, e := range examples {
			if _, _, err := settings.ResolveBroker(settings.Values{e[1]: e[2]}); err == nil || !strings.Contains(err.Error(), e[1]) {
				t.Errorf("%s: got %v, want a refusal that names it", e[0], err)
			}
		}
	}
}
