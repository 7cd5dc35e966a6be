package settings

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

var updatePage = flag.Bool("update", false, "write the tables of docs/settings.md")

const pagePath = "../../docs/settings.md"

// generatedPart matches a part of the page that is written from the tables, and captures its name.
var generatedPart = regexp.MustCompile(`(?s)<!-- generated: ([a-z ]+) -->\n.*?<!-- end -->\n`)

func readPage(t *testing.T) string {
	t.Helper()
	page, err := os.ReadFile(pagePath)
	if err != nil {
		t.Fatal(err)
	}
	return strings.ReplaceAll(string(page), "\r\n", "\n")
}

func TestThePageIsWrittenFromTheTables(t *testing.T) {
	page, parts := readPage(t), pageParts()
	want := generatedPart.ReplaceAllStringFunc(page, func(old string) string {
		name := generatedPart.FindStringSubmatch(old)[1]
		defer delete(parts, name)
		return fmt.Sprintf("<!-- generated: %s -->\n%s<!-- end -->\n", name, parts[name])
	})
	for name := range parts {
		t.Errorf("the page has no place for the %s", name)
	}
	if *updatePage {
		if err := os.WriteFile(pagePath, []byte(want), 0o600); err != nil {
			t.Fatal(err)
		}
	} else if diff := cmp.Diff(strings.Split(want, "\n"), strings.Split(page, "\n")); diff != "" {
		t.Errorf("run 'go test ./internal/settings -update' to bring the page up to date (-want +got):\n%s", diff)
	}
}

func TestThePagesExamplesStopAStart(t *testing.T) {
	_, section, _ := strings.Cut(readPage(t), "\n### Other values that stop a start\n")
	section, _, _ = strings.Cut(section, "\n#")
	examples := regexp.MustCompile("`([a-z.]+)=([^`]+)`").FindAllStringSubmatch(section, -1)
	if examples == nil {
		t.Fatal("the page has no such examples")
	}
	for _, e := range examples {
		if _, _, err := ResolveBroker(Values{e[1]: e[2]}); err == nil || !strings.Contains(err.Error(), e[1]) {
			t.Errorf("%s: got %v, want a refusal that names it", e[0], err)
		}
	}
}

func pageParts() map[string]string {
	var topics, brokers, inertTopics, inertBrokers, refused [][]string
	for _, d := range topicTable {
		topics = append(topics, []string{asCode(d.name), asCode(d.brokerNames...), shownDefault(d.fallback), d.doc})
	}
	for _, d := range brokerTable {
		brokers = append(brokers, []string{asCode(d.brokerNames...), shownDefault(d.fallback), strings.ReplaceAll(d.doc, "__", `\_\_`)})
	}
	for _, s := range inertTopicTable {
		inertTopics = append(inertTopics, []string{asCode(s.name), asCode(s.brokerNames...), strings.TrimPrefix(s.doc, noEffect)})
	}
	for _, group := range inertBrokerTable {
		var names []string
		for _, row := range group.rows {
			names = append(names, row.name)
		}
		inertBrokers = append(inertBrokers, []string{"**" + group.subject + ".** " + group.why, asCode(names...)})
	}
	for _, r := range refusals {
		name := asCode(r.name)
		if r.name == listenerLimit.name {
			name = "A listener's " + name
		}
		refused = append(refused, []string{name, r.inWords, strings.ToUpper(r.lack[:1]) + r.lack[1:] + "."})
	}
	return map[string]string{
		"topic settings":        markdownTable(topics, "Topic", "Broker", "Default", "Meaning"),
		"broker settings":       markdownTable(brokers, "Setting", "Default", "Meaning"),
		"inert topic settings":  markdownTable(inertTopics, "Topic", "Broker", "Why"),
		"inert broker settings": markdownTable(inertBrokers, "Why", "Broker"),
		"refusals":              markdownTable(refused, "Setting", "Refused", "Why kauri refuses"),
		"prefixes": markdownTable([][]string{
			{"A vendor's, for a broker or a topic", asCode(vendorPrefixes...)},
			{"A plug-in's, for a broker", asCode(pluginPrefixes...)},
		}, "Whose", "The name begins with"),
	}
}

func asCode(names ...string) string {
	if len(names) == 0 {
		return ""
	}
	return "`" + strings.Join(names, "`, `") + "`"
}

func shownDefault(value string) string {
	switch value {
	case "":
		return ""
	case maxLong:
		return "max"
	}
	return asCode(value)
}

func markdownTable(rows [][]string, headings ...string) string {
	var table strings.Builder
	for _, row := range slices.Concat([][]string{headings, slices.Repeat([]string{"---"}, len(headings))}, rows) {
		fmt.Fprintf(&table, "| %s |\n", strings.Join(row, " | "))
	}
	return table.String()
}
