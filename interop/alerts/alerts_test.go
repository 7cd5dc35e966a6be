package alerts_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kauri/kauri/internal/testing/ailing"
)

// An outcome has the alerts, without their prefix, that fire within some minutes of a fault.
type outcome struct {
	fault   ailing.Fault
	minutes int
	fires   string
	mayFire string // depending on what was under way when the fault struck
}

var outcomes = []outcome{
	{fault: ailing.None, minutes: 16},
	{fault: ailing.RollingRestart, minutes: 9},
	{fault: ailing.SlowSyncs, minutes: 7, fires: "DiskSlow NodeUnreachable"},
	{fault: ailing.HungController, minutes: 3, fires: "DiskStalled"},
	{fault: ailing.HungOther, minutes: 16, fires: "DiskStalled NodeNotReady NodesDown PartitionsUnderReplicated"},
	{fault: ailing.AllHung, minutes: 3, fires: "DiskStalled PartitionsUncommitted"},
	{fault: ailing.FullLeader, minutes: 3, fires: "DiskFull DiskLow"},
	{fault: ailing.FailingDisk, minutes: 3, fires: "DiskFailing", mayFire: "ReplicasOffline"},
	{fault: ailing.TwoDead, minutes: 3, fires: "NoController"},
	{fault: ailing.TwoSilent, minutes: 3, fires: "NoController"},
	{fault: ailing.Leaderless, minutes: 3, fires: "PartitionsLeaderless"},
	{fault: ailing.UnderMinISR, minutes: 3, fires: "PartitionsUnderMinISR"},
	{fault: ailing.CutFollower, minutes: 3, fires: "PartitionsUncommitted"},
	{fault: ailing.Split, minutes: 3, fires: "SplitCluster"},
	{fault: ailing.CleaningPaused, minutes: 61, fires: "CleaningPaused"},
	{fault: ailing.LoneDead, minutes: 3, fires: "ClusterUnreachable"},
	{fault: ailing.LoneFull, minutes: 3, fires: "DiskFull DiskLow ServerErrors"},
	{fault: ailing.LoneLow, minutes: 3, fires: "DiskLow"},
	{fault: ailing.LoneHung, minutes: 3, fires: "DiskStalled PartitionsUncommitted"},
	{fault: ailing.LoneOffline, minutes: 3, fires: "ReplicaDamaged ReplicasOffline"},
	{fault: ailing.OpenTransaction, minutes: 21, fires: "TransactionOpenLong"},
	{fault: ailing.Refusals, minutes: 14, fires: "CertificateExpiring LoginsFailing RequestsDenied"},
}

func TestEachFaultFiresItsAlertsAndNoOthers(t *testing.T) {
	const everFired = `group by (alertname) (max_over_time(ALERTS{alertstate="firing", alertname!~"Kauri(%s)"}[1d]))`
	rules, err := filepath.Abs(rulesFile)
	check(t, err)
	for _, o := range outcomes {
		t.Run(o.fault.Name, func(t *testing.T) {
			t.Parallel()
			r, fired := record(t, o.fault, time.Duration(o.minutes)*time.Minute), []object{}
			for _, name := range strings.Fields(o.fires) {
				fired = append(fired, object{"labels": fmt.Sprintf(`{alertname="Kauri%s"}`, name), "value": 1})
			}
			promtool(t, object{
				"rule_files": []string{rules}, "evaluation_interval": scrapeInterval.String(),
				"tests": []object{{
					"interval": scrapeInterval.String(), "input_series": r.input(),
					"promql_expr_test": []object{{
						"expr":      fmt.Sprintf(everFired, strings.ReplaceAll(o.mayFire, " ", "|")),
						"eval_time": (time.Duration(r.scrapes-1) * scrapeInterval).String(), "exp_samples": fired,
					}},
				}},
			}, "test", "rules")
		})
	}
}

func TestEveryAlertIsFiredAndDocumented(t *testing.T) {
	rules, err := os.ReadFile(rulesFile)
	check(t, err)
	page, err := os.ReadFile("../../docs/monitoring.md")
	check(t, err)
	for _, match := range regexp.MustCompile(`alert: Kauri(\w+)`).FindAllStringSubmatch(string(rules), -1) {
		if !slices.ContainsFunc(outcomes, func(o outcome) bool { return slices.Contains(strings.Fields(o.fires), match[1]) }) {
			t.Errorf("no fault fires Kauri%s", match[1])
		}
		if !strings.Contains(string(page), "`Kauri"+match[1]+"`") {
			t.Errorf("Kauri%s is not documented", match[1])
		}
	}
}
