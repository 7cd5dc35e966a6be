package alerts_test

import (
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/kauri/kauri/internal/testing/ailing"
)

func TestTheDashboardsQueriesParse(t *testing.T) {
	text, err := os.ReadFile(dashboardFile)
	check(t, err)
	var dashboard struct {
		Templating struct{ List []struct{ Query string } }
		Panels     []struct{ Targets []struct{ Expr string } }
	}
	check(t, json.Unmarshal(text, &dashboard))
	var rules []object
	add := func(query string) {
		rules = append(rules, object{"record": fmt.Sprint("query", len(rules)), "expr": strings.ReplaceAll(query, "$__rate_interval", "1m")})
	}
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			add(target.Expr)
		}
	}
	if rules == nil {
		t.Fatal("the dashboard has no queries")
	}
	for _, variable := range dashboard.Templating.List {
		if match := regexp.MustCompile(`^label_values\((.*), \w+\)$`).FindStringSubmatch(variable.Query); match != nil {
			add(match[1])
		}
	}
	promtool(t, object{"groups": []object{{"name": "dashboard", "rules": rules}}}, "check", "rules")
}

// A query for a metric that has been renamed parses, and stays empty for good.
func TestEveryMetricThatIsNamedIsServed(t *testing.T) {
	served := map[string]bool{}
	for _, fault := range []ailing.Fault{ailing.None, ailing.Refusals} {
		for series := range record(t, fault, time.Minute).series {
			name, _, _ := strings.Cut(series, "{")
			served[name] = true
		}
	}
	for _, file := range []string{rulesFile, dashboardFile} {
		text, err := os.ReadFile(file)
		check(t, err)
		for _, name := range regexp.MustCompile(`\b(kauri|go|process)_\w+`).FindAllString(string(text), -1) {
			if !served[name] {
				t.Errorf("%s names %s, which no broker serves", file, name)
			}
		}
	}
}
