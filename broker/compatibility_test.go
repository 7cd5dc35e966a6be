package broker_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/broker/brokertest"
	"github.com/kauri/kauri/internal/kafka/wire/wiretest"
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
