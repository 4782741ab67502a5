<?xml version="1.0"?>
<MethodSetup Method="MLP::net">
  <GeneralInfo>
    <Info name="TMVA Release" value="4.2.1 [262657]"/>
    <Info name="ROOT Release" value="6.40/00 [403456]"/>
    <Info name="Creator" value="anonymous"/>
    <Info name="Date" value="Thu Dec 31 12:20:50 2026"/>
    <Info name="Host" value="unknown"/>
    <Info name="Dir" value="."/>
    <Info name="Training events" value="300"/>
    <Info name="TrainingTime" value="1.31726027e-01"/>
    <Info name="AnalysisType" value="Regression"/>
  </GeneralInfo>
  <Options>
    <Option name="NCycles" modified="Yes">20</Option>
    <Option name="HiddenLayers" modified="Yes">N+1,3</Option>
    <Option name="NeuronType" modified="Yes">radial</Option>
    <Option name="RandomSeed" modified="Yes">3</Option>
    <Option name="EstimatorType" modified="No">MSE</Option>
    <Option name="NeuronInputType" modified="No">sum</Option>
    <Option name="V" modified="Yes">False</Option>
    <Option name="VerbosityLevel" modified="No">Default</Option>
    <Option name="VarTransform" modified="Yes">G,D,N</Option>
    <Option name="H" modified="Yes">False</Option>
    <Option name="CreateMVAPdfs" modified="No">False</Option>
    <Option name="IgnoreNegWeightsInTraining" modified="No">False</Option>
    <Option name="TrainingMethod" modified="Yes">BFGS</Option>
    <Option name="LearningRate" modified="No">2.000000e-02</Option>
    <Option name="DecayRate" modified="No">1.000000e-02</Option>
    <Option name="TestRate" modified="Yes">5</Option>
    <Option name="EpochMonitoring" modified="No">False</Option>
    <Option name="Sampling" modified="No">1.000000e+00</Option>
    <Option name="SamplingEpoch" modified="No">1.000000e+00</Option>
    <Option name="SamplingImportance" modified="No">1.000000e+00</Option>
    <Option name="SamplingTraining" modified="No">True</Option>
    <Option name="SamplingTesting" modified="No">False</Option>
    <Option name="ResetStep" modified="No">50</Option>
    <Option name="Tau" modified="No">3.000000e+00</Option>
    <Option name="BPMode" modified="No">sequential</Option>
    <Option name="BatchSize" modified="No">-1</Option>
    <Option name="ConvergenceImprove" modified="No">1.000000e-30</Option>
    <Option name="ConvergenceTests" modified="No">-1</Option>
    <Option name="UseRegulator" modified="No">False</Option>
    <Option name="UpdateLimit" modified="No">10000</Option>
    <Option name="CalculateErrors" modified="No">False</Option>
    <Option name="WeightRange" modified="No">1.000000e+00</Option>
  </Options>
  <Variables NVar="3">
    <Variable VarIndex="0" Expression="x0" Label="x0" Title="x0" Unit="" Internal="x0" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="1" Expression="x1" Label="x1" Title="x1" Unit="" Internal="x1" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="2" Expression="x2" Label="x2" Title="x2" Unit="" Internal="x2" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
  </Variables>
  <Spectators NSpec="1">
    <Spectator SpecIndex="0" Expression="t0+t1" Label="t0+t1" Title="t0+t1" Unit="" Internal="t0_P_t1" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
  </Spectators>
  <Classes NClass="1">
    <Class Name="Regression" Index="0"/>
  </Classes>
  <Targets NTrgt="2">
    <Target TargetIndex="0" Expression="t0" Label="t0" Title="t0" Unit="" Internal="t0" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Target TargetIndex="1" Expression="t1" Label="t1" Title="t1" Unit="" Internal="t1" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
  </Targets>
  <Transformations NTransformations="3">
    <Transform Name="Gauss" FlatOrGauss="Gauss">
      <Selection>
        <Input NInputs="3">
          <Input Type="Variable" Label="x0" Expression="x0"/>
          <Input Type="Variable" Label="x1" Expression="x1"/>
          <Input Type="Variable" Label="x2" Expression="x2"/>
        </Input>
        <Output NOutputs="3">
          <Output Type="Variable" Label="x0" Expression="x0"/>
          <Output Type="Variable" Label="x1" Expression="x1"/>
          <Output Type="Variable" Label="x2" Expression="x2"/>
        </Output>
      </Selection>
      <Variable VarIndex="0">
        <CumulativePDF_cls0>
          <PDF Name="GaussTransform var0 cls0" MinNSmooth="0" MaxNSmooth="0" InterpolMethod="1" KDE_type="0" KDE_iter="1" KDE_border="1" KDE_finefactor="0.0000000000000000e+00">
            <Histogram Name="Cumulative_Var0_cls0_original" NBins="31" XMin="-1.4289387464523315e+00" XMax="4.4129476547241211e+00" HasEquidistantBins="0">
              2.36734692e-02 5.30612245e-02 8.55102018e-02 1.18367344e-01 1.51020408e-01 1.83673471e-01 2.16326535e-01 2.48979598e-01 2.81632662e-01 3.14285725e-01 3.46938789e-01 3.79591823e-01 4.12244886e-01 4.44897950e-01 4.77551013e-01 5.10204077e-01 5.42857170e-01 5.75510204e-01 6.08163238e-01 6.40816331e-01 6.73469365e-01 7.06122458e-01 7.38775492e-01 7.71428585e-01 8.04081619e-01 8.36734712e-01 8.69387746e-01 9.02040839e-01 9.34693873e-01 9.67346966e-01 1.00000000e+00 
            </Histogram>
            <HistogramBinning NBins="31">
              -1.42893875e+00 -1.42883873e+00 -1.17785645e+00 -1.11844635e+00 -1.04422295e+00 -1.00445187e+00 -9.55502212e-01 -9.22461689e-01 -8.77824068e-01 -8.17484379e-01 -7.44892418e-01 -7.14237034e-01 -6.39956176e-01 -6.10384643e-01 -5.72276831e-01 -5.36801577e-01 -4.95524466e-01 -4.46947515e-01 -3.95606846e-01 -3.54643047e-01 -2.49109805e-01 -1.75384641e-01 -1.38846695e-01 -6.61561564e-02 2.38474123e-02 1.34771839e-01 2.68177629e-01 4.99183238e-01 5.97943902e-01 7.99889922e-01 1.17691827e+00 4.41294765e+00 
            </HistogramBinning>
          </PDF>
        </CumulativePDF_cls0>
      </Variable>
      <Variable VarIndex="1">
        <CumulativePDF_cls0>
          <PDF Name="GaussTransform var1 cls0" MinNSmooth="0" MaxNSmooth="0" InterpolMethod="1" KDE_type="0" KDE_iter="1" KDE_border="1" KDE_finefactor="0.0000000000000000e+00">
            <Histogram Name="Cumulative_Var1_cls0_original" NBins="31" XMin="-5.8624548912048340e+00" XMax="3.5955355167388916e+00" HasEquidistantBins="0">
              2.36734692e-02 5.30612245e-02 8.55102018e-02 1.18367344e-01 1.51020408e-01 1.83673471e-01 2.16326535e-01 2.48979598e-01 2.81632662e-01 3.14285725e-01 3.46938789e-01 3.79591823e-01 4.12244886e-01 4.44897950e-01 4.77551013e-01 5.10204077e-01 5.42857170e-01 5.75510204e-01 6.08163238e-01 6.40816331e-01 6.73469365e-01 7.06122458e-01 7.38775492e-01 7.71428585e-01 8.04081619e-01 8.36734712e-01 8.69387746e-01 9.02040839e-01 9.34693873e-01 9.67346966e-01 1.00000000e+00 
            </Histogram>
            <HistogramBinning NBins="31">
              -5.86245489e+00 -5.86235476e+00 -4.94933558e+00 -4.22189474e+00 -3.88800859e+00 -3.55064750e+00 -3.22094369e+00 -2.97144842e+00 -2.84604239e+00 -2.63501835e+00 -2.45557404e+00 -2.33312488e+00 -2.13252950e+00 -2.03023124e+00 -1.89624739e+00 -1.77940643e+00 -1.67111588e+00 -1.53030753e+00 -1.35627031e+00 -1.23962545e+00 -1.06414747e+00 -8.91658247e-01 -7.52431273e-01 -6.34756267e-01 -5.75072825e-01 -4.39684421e-01 -1.46557078e-01 3.93228605e-02 6.30158842e-01 1.03384006e+00 1.92926145e+00 3.59553552e+00 
            </HistogramBinning>
          </PDF>
        </CumulativePDF_cls0>
      </Variable>
      <Variable VarIndex="2">
        <CumulativePDF_cls0>
          <PDF Name="GaussTransform var2 cls0" MinNSmooth="0" MaxNSmooth="0" InterpolMethod="1" KDE_type="0" KDE_iter="1" KDE_border="1" KDE_finefactor="0.0000000000000000e+00">
            <Histogram Name="Cumulative_Var2_cls0_original" NBins="31" XMin="-1.8470505475997925e+00" XMax="3.4814901351928711e+00" HasEquidistantBins="0">
              2.36734692e-02 5.30612245e-02 8.55102018e-02 1.18367344e-01 1.51020408e-01 1.83673471e-01 2.16326535e-01 2.48979598e-01 2.81632662e-01 3.14285725e-01 3.46938789e-01 3.79591823e-01 4.12244886e-01 4.44897950e-01 4.77551013e-01 5.10204077e-01 5.42857170e-01 5.75510204e-01 6.08163238e-01 6.40816331e-01 6.73469365e-01 7.06122458e-01 7.38775492e-01 7.71428585e-01 8.04081619e-01 8.36734712e-01 8.69387746e-01 9.02040839e-01 9.34693873e-01 9.67346966e-01 1.00000000e+00 
            </Histogram>
            <HistogramBinning NBins="31">
              -1.84705055e+00 -1.84695053e+00 -1.05499172e+00 -6.90463603e-01 -4.95852679e-01 -3.48586798e-01 -1.80085644e-01 -7.02965930e-02 2.16511488e-02 9.18505192e-02 1.33412272e-01 2.15516165e-01 2.61935771e-01 3.88451666e-01 5.09491265e-01 5.76038539e-01 6.07619345e-01 7.20467687e-01 7.93179870e-01 9.12607551e-01 9.69214976e-01 1.05472577e+00 1.10861540e+00 1.20509696e+00 1.26905799e+00 1.33358181e+00 1.42552269e+00 1.55986714e+00 1.80298746e+00 1.96434915e+00 2.24012637e+00 3.48149014e+00 
            </HistogramBinning>
          </PDF>
        </CumulativePDF_cls0>
      </Variable>
    </Transform>
    <Transform Name="Decorrelation">
      <Selection>
        <Input NInputs="3">
          <Input Type="Variable" Label="x0" Expression="x0"/>
          <Input Type="Variable" Label="x1" Expression="x1"/>
          <Input Type="Variable" Label="x2" Expression="x2"/>
        </Input>
        <Output NOutputs="3">
          <Output Type="Variable" Label="x0" Expression="x0"/>
          <Output Type="Variable" Label="x1" Expression="x1"/>
          <Output Type="Variable" Label="x2" Expression="x2"/>
        </Output>
      </Selection>
      <Matrix Rows="3" Columns="3">
        1.138667218629785e+00 -1.207753208523480e-01 -2.164558953091738e-01 -1.207753208523480e-01 9.322637843761379e-01 -7.092380303152632e-02 -2.164558953091738e-01 -7.092380303152632e-02 1.008885784836176e+00 
      </Matrix>
    </Transform>
    <Transform Name="Normalize" UseOffsetOrNot="UseOffset">
      <Selection>
        <Input NInputs="5">
          <Input Type="Variable" Label="x0" Expression="x0"/>
          <Input Type="Variable" Label="x1" Expression="x1"/>
          <Input Type="Variable" Label="x2" Expression="x2"/>
          <Input Type="Target" Label="t0" Expression="t0"/>
          <Input Type="Target" Label="t1" Expression="t1"/>
        </Input>
        <Output NOutputs="5">
          <Output Type="Variable" Label="x0" Expression="x0"/>
          <Output Type="Variable" Label="x1" Expression="x1"/>
          <Output Type="Variable" Label="x2" Expression="x2"/>
          <Output Type="Target" Label="t0" Expression="t0"/>
          <Output Type="Target" Label="t1" Expression="t1"/>
        </Output>
      </Selection>
      <Class ClassIndex="0">
        <Ranges>
          <Range Index="0" Min="-1.7597594261169434e+00" Max="5.2459635734558105e+00"/>
          <Range Index="1" Min="-1.8833731412887573e+00" Max="5.3301095962524414e+00"/>
          <Range Index="2" Min="-1.8705712556838989e+00" Max="5.8139214515686035e+00"/>
          <Range Index="3" Min="1.0469520568847656e+01" Max="3.2023162841796875e+01"/>
          <Range Index="4" Min="-2.9877669811248779e+00" Max="6.8036718368530273e+00"/>
        </Ranges>
      </Class>
    </Transform>
  </Transformations>
  <MVAPdfs/>
  <Weights>
    <Layout NLayers="4">
      <Layer Index="0" NNeurons="4">
        <Neuron NSynapses="4">
          5.5110573071268254e-01 -4.8141547118508304e-01 9.0279704575786290e-01 6.4555790149783199e-01 
        </Neuron>
        <Neuron NSynapses="4">
          -1.6916056653435330e-01 -1.6058088970967606e+00 1.9206573283387582e-01 1.0388296563653592e+00 
        </Neuron>
        <Neuron NSynapses="4">
          1.8542875311164975e+00 1.3042209085153028e-01 1.6331003407689089e+00 -2.2543130952515855e+00 
        </Neuron>
        <Neuron NSynapses="4">
          -2.3458084621812474e+00 -2.5292778151502855e+00 -1.4005027670777099e+00 -7.8312419995018290e-01 
        </Neuron>
      </Layer>
      <Layer Index="1" NNeurons="5">
        <Neuron NSynapses="3">
          -1.3867315094909347e+00 -1.5455665571900563e+00 -4.6477473177820849e-01 
        </Neuron>
        <Neuron NSynapses="3">
          1.8514987681788080e+00 -1.9923210821863924e+00 -2.8035970364970471e+00 
        </Neuron>
        <Neuron NSynapses="3">
          2.0251251516275010e-02 -8.0249041394547416e-02 5.1601809181936920e-01 
        </Neuron>
        <Neuron NSynapses="3">
          -7.3140146054073707e-01 -1.0791527928191236e+00 -1.5791544502730752e+00 
        </Neuron>
        <Neuron NSynapses="3">
          1.3279042660854077e+00 -3.0032577320996734e-01 -1.1787551843794066e+00 
        </Neuron>
      </Layer>
      <Layer Index="2" NNeurons="4">
        <Neuron NSynapses="2">
          8.2326903559242659e-01 -1.2436714905789357e+00 
        </Neuron>
        <Neuron NSynapses="2">
          7.6464798325969374e-01 -1.0973301708171697e+00 
        </Neuron>
        <Neuron NSynapses="2">
          1.3856987724655889e+00 -4.5424226084991237e-01 
        </Neuron>
        <Neuron NSynapses="2">
          -9.3815310367961091e-01 8.5893714372808072e-01 
        </Neuron>
      </Layer>
      <Layer Index="3" NNeurons="2">
        <Neuron NSynapses="0"/>
        <Neuron NSynapses="0"/>
      </Layer>
    </Layout>
  </Weights>
</MethodSetup>
